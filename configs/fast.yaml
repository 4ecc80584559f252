# The quick end of the trade-off: no trees, and a smaller ELM on fewer columns.
ensemble:
  experts: [sizes+name, ngrams+sizes+name]
elm:
  hidden: 32
  wave: 0
  polish_steps: 4000
  selection: {keep: 0.3, rounds: 5}
