# AWD-LSTM on Penn Treebank, as in the paper. The model's settings are the defaults. It wants a GPU.
# Name the folder of ptb.train.txt, ptb.valid.txt and ptb.test.txt with --dataset_name.
task: language_model
per_device_train_batch_size: 40
num_train_epochs: 500
optim: sgd
learning_rate: 30
lr_scheduler_type: constant
weight_decay: 1.2e-6
weight_averaging: nt_asgd
finetune_epochs: 500
load_best_model_at_end: true
save_total_limit: 2
cache_window: 2000
cache_lambda: 0.1
cache_theta: 1.0
