# How the paper's ensemble shares out rows with CE alone, with SB, and with SB and SF.
preset: paper
variants:
  CE: {ensemble.sb_weight: 0, ensemble.sf_weight: 0}
  CE+SB: {ensemble.sf_weight: 0}
  CE+SB+SF:
