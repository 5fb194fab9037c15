# Adapt a pretrained Marian to image captions. Point dataset_name at your own corpus.
model_name_or_path: Helsinki-NLP/opus-mt-de-en
dataset_name: bentrevett/multi30k
source_lang: de
target_lang: en
max_tokens: 2048
num_train_epochs: 1
