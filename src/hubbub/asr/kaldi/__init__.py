"""Steps that drop into a Kaldi nnet1 recipe."""
