# The ELM with and without feature selection, and with and without its swarm and polish.
variants:
  default:
  all features: {elm.selection.keep: 1}
  no polish: {elm.polish_steps: 0}
  no swarm: {elm.swarm.particles: 1, elm.swarm.iterations: 0}
  untuned: {elm.swarm.particles: 1, elm.swarm.iterations: 0, elm.polish_steps: 0}
