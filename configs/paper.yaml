# Both methods as published. docs/methods.md says how we read what the papers leave open.
mask:
  random: false
ensemble:
  experts: [2d-cnn, 1d-cnn, hast-1, hast-2, sam]
  selector: sam
  sb_weight: 0.2
  sb_unit: counts
  sf_weight: 0.2
  cost_weight: 0
  learning_rate: 0.001
  selector_rate: 0.0001
  batch_size: 32
  epochs: 40
  patience: 15
elm:
  hidden: 117
  activation: sigmoid
  scaling: minmax
  wave: 0
  output: carried
  class_weight: 0
  polish_steps: 0
  selection:
    keep: 0.69  # 51 of 74
    rounds: 0
    tolerance: 1
    fisher_cut: 0.3
  swarm:
    particles: 100
    iterations: 1000
    inertia_start: 0.9
    inertia_end: 0.4
    c1: 2
    c2: 2
    velocity_limit: 0.1
    rows: null
