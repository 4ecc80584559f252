# The paper's table 4: 1, 2, 5 or 10 like experts against unlike ones.
preset: paper
variants:
  1 x 2d-cnn:
    ensemble.experts: [2d-cnn]
  2 x 2d-cnn:
    ensemble.experts: [2d-cnn, 2d-cnn]
  5 x 2d-cnn:
    ensemble.experts: [2d-cnn, 2d-cnn, 2d-cnn, 2d-cnn, 2d-cnn]
  10 x 2d-cnn:
    ensemble.experts: [2d-cnn, 2d-cnn, 2d-cnn, 2d-cnn, 2d-cnn, 2d-cnn, 2d-cnn, 2d-cnn, 2d-cnn, 2d-cnn]
  1 x 1d-cnn:
    ensemble.experts: [1d-cnn]
  2 x 1d-cnn:
    ensemble.experts: [1d-cnn, 1d-cnn]
  5 x 1d-cnn:
    ensemble.experts: [1d-cnn, 1d-cnn, 1d-cnn, 1d-cnn, 1d-cnn]
  10 x 1d-cnn:
    ensemble.experts: [1d-cnn, 1d-cnn, 1d-cnn, 1d-cnn, 1d-cnn, 1d-cnn, 1d-cnn, 1d-cnn, 1d-cnn, 1d-cnn]
  1 x sam:
    ensemble.experts: [sam]
  2 x sam:
    ensemble.experts: [sam, sam]
  5 x sam:
    ensemble.experts: [sam, sam, sam, sam, sam]
  10 x sam:
    ensemble.experts: [sam, sam, sam, sam, sam, sam, sam, sam, sam, sam]
  3 unlike:
    ensemble.experts: [2d-cnn, 1d-cnn, sam]
  5 unlike:
