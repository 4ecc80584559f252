# The ensemble's usual space. Any setting can be a parameter: {low, high, log} or {choices}.
objective: loss  # on validation rows; or accuracy, macro_f1
speed: false  # true adds µs a row as a second objective, for a Pareto front
sampler: tpe  # or random, grid
prune: true  # stop the poorest quarter of trials early
parameters:
  ensemble.sb_weight: {low: 0.001, high: 0.5, log: true}
  ensemble.sf_weight: {low: 0.001, high: 0.5, log: true}
  ensemble.temperature: {low: 0.3, high: 3, log: true}
  ensemble.history: {low: 1, high: 10}
  ensemble.selector_rate: {low: 0.001, high: 0.1, log: true}
  ensemble.cost_weight: {low: 0.0001, high: 0.05, log: true}
  ensemble.experts:
    choices:
      - [sizes+name, ngrams+sizes+name, trees, ngrams+sizes+name+trees]
      - [ngrams+sizes+name, ngrams+sizes+name+trees]
      - [sizes+name, ngrams+sizes+name]
      - [sizes+name, ngrams, trees]
  ensemble.options.ngrams.rate: {low: 0.1, high: 3, log: true}
  ensemble.options.sizes.rate: {low: 0.1, high: 3, log: true}
