# A small AWD-LSTM on Penn Treebank, for two cores. Name the corpus's folder with --dataset_name.
task: language_model
num_hidden_layers: 1
embedding_size: 400
embedding_dropout: 0.05
input_dropout: 0.35
output_dropout: 0.35
weight_dropout: 0.2
activation_penalty: 1
temporal_penalty: 1
window_length: 35
num_train_epochs: 8
learning_rate: 4e-3
rise_fraction: 0.1
weight_decay: 0.1
save_total_limit: 2
