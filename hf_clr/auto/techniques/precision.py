"""Train in bf16 and with TF32, where the device has them natively."""

from ..facts import Needs
from ..plan import Choice, Choices
from ..technique import Technique
from ..workload import Workload

# A CPU compiles a bf16 kernel for each shape of batch, which a run of fewer operations does not repay.
FEWEST_OPERATIONS_FOR_BF16 = 1e12


def _choose(workload: Workload) -> Choices:
    facts = workload.facts
    choices = {}
    pays = facts.device.is_accelerator or workload.operations >= FEWEST_OPERATIONS_FOR_BF16
    if facts.device.has_bf16 and pays and facts.meet(Needs.FLOAT32 | Needs.AUTOCAST) and "fp16" not in facts.given:
        choices["bf16"] = Choice(True, "this device has it natively")
    if facts.device.has_tf32:
        choices["tf32"] = Choice(True, "it speeds up the matrix products that stay in float32")
    return choices


TECHNIQUE = Technique(
    settings=("bf16", "tf32"),
    needs=Needs.NOTHING,
    choose=_choose,
    trial="`benchmarks.models.speed` times bf16 against float32.",
    raised=("bf16",),
)
