# AWD-LSTM on WikiText-2, as in the paper. It wants a GPU.
extends: ptb.yaml
dataset_name: Salesforce/wikitext
dataset_config_name: wikitext-2-v1
input_dropout: 0.65
per_device_train_batch_size: 80
num_train_epochs: 750
finetune_epochs: 750
cache_window: 3785
cache_lambda: 0.1279
cache_theta: 0.662
