# The ensemble paper's grid of SB against SF. Use it with `-c paper` for the paper's experts.
sampler: grid
objective: accuracy
parameters:
  ensemble.sb_weight: {choices: [0, 0.2, 0.4, 0.6, 0.8, 1]}
  ensemble.sf_weight: {choices: [0, 0.2, 0.4, 0.6, 0.8, 1]}
