# The ELM's usual space. spaces/ensemble.yaml explains the keys.
parameters:
  elm.swarm.particles: {low: 4, high: 32}
  elm.swarm.inertia_start: {low: 0.5, high: 1}
  elm.swarm.c1: {low: 0.5, high: 2.5}
  elm.swarm.c2: {low: 0.5, high: 2.5}
  elm.swarm.velocity_limit: {low: 0.02, high: 0.3, log: true}
  elm.hidden: {low: 16, high: 256, log: true}
  elm.wave: {low: 1, high: 6, log: true}
  elm.ridge: {low: 0.000001, high: 0.1, log: true}
  elm.class_weight: {low: 0, high: 1}
  elm.polish_rate: {low: 0.001, high: 0.1, log: true}
