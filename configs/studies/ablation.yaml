# What each part of the default ensemble adds.
variants:
  default:
  no trees: {ensemble.experts: [sizes+name, ngrams+sizes+name]}
  no ngrams: {ensemble.experts: [sizes+name, trees, sizes+name+trees]}
  no sizes: {ensemble.experts: [ngrams+name, trees, ngrams+name+trees]}
  no blends: {ensemble.experts: [sizes, name, ngrams, trees]}
  no selector: {ensemble.experts: [ngrams+sizes+name+trees]}
  no SB or SF: {ensemble.sb_weight: 0, ensemble.sf_weight: 0}
  randoms kept: {mask.random: false}
  name hidden: {mask.server_name: true}
