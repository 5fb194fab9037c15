"""The public names."""

from .analysis.average import average as average
from .analysis.compare import compare as compare
from .analysis.landscape import landscape as landscape
from .analysis.report import report as report
from .analysis.sweep import sweep as sweep
from .cli.server.serving import serve as serve
from .decoding.translator import Translator as Translator
from .decoding.translator import translate as translate
from .errors import DivergenceError as DivergenceError
from .errors import TrainingError as TrainingError
from .errors import UsageError as UsageError
from .models.awd_lstm import AwdLstmConfig as AwdLstmConfig
from .models.awd_lstm import AwdLstmForCausalLM as AwdLstmForCausalLM
from .optim.scheduler import CyclicalLRCallback as CyclicalLRCallback
from .optim.scheduler import get_scheduler as get_scheduler
from .optim.table import get_optimizer as get_optimizer
from .range_test.callback import RangeTestCallback as RangeTestCallback
from .range_test.result import RangeTestResult as RangeTestResult
from .range_test.search import find_learning_rate as find_learning_rate
from .scoring.pair_losses import score as score
from .tasks.language_model.task import train_lm as train_lm
from .tasks.table import evaluate as evaluate
from .tasks.table import run_range_test as run_range_test
from .tasks.translation.demo import demo as demo
from .tasks.translation.export import export as export
from .tasks.translation.prepare import prepare as prepare
from .tasks.translation.task import train as train
from .trainer.arguments import CLRArgumentsMixin as CLRArgumentsMixin
from .trainer.arguments import CLRSeq2SeqTrainingArguments as CLRSeq2SeqTrainingArguments
from .trainer.arguments import CLRTrainingArguments as CLRTrainingArguments
from .trainer.averaging import WeightAveragingCallback as WeightAveragingCallback
from .trainer.mixin import CLRMixin as CLRMixin
from .trainer.token_batches import TokenBatchSampler as TokenBatchSampler
from .trainer.trainers import CLRSeq2SeqTrainer as CLRSeq2SeqTrainer
from .trainer.trainers import CLRTrainer as CLRTrainer

__version__: str
