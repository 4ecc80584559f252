# Score and speed together. The result lists the Pareto front; `--choose` trains one of its points.
speed: true
parameters:
  ensemble.cost_weight: {low: 0.0001, high: 0.3, log: true}
  ensemble.sb_weight: {low: 0.001, high: 0.5, log: true}
  ensemble.options.trees.rounds: {choices: [15, 60]}
