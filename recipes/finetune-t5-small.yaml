# The same for T5, which learned English to German. Add --lora_rank 8 to train adapters only.
extends: finetune-opus-mt.yaml
model_name_or_path: google-t5/t5-small
source_lang: en
target_lang: de
source_prefix: "translate English to German: "
