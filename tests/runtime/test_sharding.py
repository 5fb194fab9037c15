import pytest
import torch
from helpers import ROOT, on_two_processes, run

pytestmark = pytest.mark.slow


def test_token_batches_the_search_and_the_guard_do_under_fsdp2_what_they_do_under_ddp(tmp_path):
    run(on_two_processes(ROOT / "tests/sharded_checks.py", tmp_path))
    for rank in (0, 1):
        seen = torch.load(tmp_path / f"rank{rank}.pt")
        sharded = seen["fsdp2"]
        assert sharded["rewound"]["rewinds"] == 1
        assert torch.equal(sharded["searched"]["weights"], sharded["given"]["weights"])
        for name, expected in seen["ddp"].items():
            assert sharded[name]["is_sharded"] and not expected["is_sharded"]
            torch.testing.assert_close(sharded[name]["weights"], expected["weights"], atol=1e-5, rtol=0)
            for figure in ("nll", "peak", "rewinds", "gain"):
                assert sharded[name][figure] == pytest.approx(expected[figure], abs=1e-4)
