# The paper's French to English run. Download fr-en.tgz from the 2014-01 release at wit3.fbk.eu.
extends: iwslt14-de-en.yaml
dataset_name: fr-en.tgz
source_lang: fr
learning_rate: 8e-4
