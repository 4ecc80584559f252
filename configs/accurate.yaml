# The accurate end of the trade-off: more trees, more folds, and no charge for an expert's time.
ensemble:
  cost_weight: 0
  folds: 5
  options:
    trees: {rounds: 150, rate: 0.15, depth: 6}
elm:
  hidden: 256
  polish_steps: 30000
  selection: {keep: 1}
