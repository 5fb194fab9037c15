"""The server's queue and its key, with a stand-in for the model so that the order of events is fixed."""

import asyncio
import json
import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from hf_clr.cli.server import limits
from hf_clr.cli.server.access import Address, Guard, listen
from hf_clr.cli.server.app import make_server
from hf_clr.cli.server.batching import RequestQueue
from hf_clr.cli.server.protocol import Answer
from hf_clr.data.direction import Direction


class Shouter:
    """Translates into capitals, and keeps its batches."""

    def __init__(self):
        self.batches = []

    def __call__(self, texts, alternatives):
        self.batches.append(texts)
        if "poison" in texts:
            raise RuntimeError(f"Cannot read {texts}.")
        return [Answer(text.upper(), [], []) for text in texts]


def answer_together(*requests, cancelled=(), lanes=1):
    """Return each request's translations, or its error."""

    async def main():
        queue = RequestQueue(lanes)
        results = [queue.submit(model, texts, 0) for model, texts in requests]
        for index in cancelled:
            results[index].cancel()
        async with queue.running():
            return await asyncio.gather(*results, return_exceptions=True)

    return [[each.text for each in found] if isinstance(found, list) else found for found in asyncio.run(main())]


def test_requests_that_arrive_together_are_one_batch_for_each_model():
    one, other = Shouter(), Shouter()
    assert answer_together((one, ["a", "b"]), (other, ["c"]), (one, ["d"])) == [["A", "B"], ["C"], ["D"]]
    assert one.batches == [["a", "b", "d"]] and other.batches == [["c"]]


def test_two_lanes_share_the_requests_and_decode_at_once():
    model = Shouter()
    together = threading.Barrier(2, timeout=60)

    def waits_for_the_other(texts, alternatives):
        together.wait()
        return model(texts, alternatives)

    assert answer_together(*((waits_for_the_other, [text]) for text in "abcd"), lanes=2) == [[*text] for text in "ABCD"]
    assert sorted(model.batches) == [["a", "b"], ["c", "d"]]


@given(st.lists(st.integers(0, 300), max_size=6))
def test_with_two_lanes_each_text_is_decoded_once_and_keeps_its_place(sizes):
    model = Shouter()
    requests = [[f"a{request}-{number}" for number in range(size)] for request, size in enumerate(sizes)]
    answers = answer_together(*((model, texts) for texts in requests), lanes=2)
    assert answers == [[text.upper() for text in texts] for texts in requests]
    assert sum(map(len, model.batches)) == sum(sizes)


def test_a_long_list_holds_up_no_other_request():
    model = Shouter()
    many = [f"a{number}" for number in range(limits.MOST_TEXTS)]
    assert answer_together((model, many), (model, ["b"])) == [[*map(str.upper, many)], ["B"]]
    assert "b" in model.batches[0] and len(model.batches) > 1


def test_a_request_that_breaks_the_model_fails_alone_and_its_text_is_not_logged(caplog):
    model = Shouter()
    before, error, after = answer_together((model, ["a"]), (model, ["poison"]), (model, ["b"]))
    assert (before, error.status, after) == (["A"], 500, ["B"])
    assert "RuntimeError" in caplog.text and "poison" not in caplog.text


def test_a_request_whose_client_has_left_is_not_decoded():
    model = Shouter()
    answer_together((model, ["a"]), (model, ["b"]), cancelled=[0])
    assert model.batches == [["b"]]


def test_a_full_queue_refuses_at_once_until_it_has_room():
    async def main():
        queue = RequestQueue()
        results = [queue.submit(Shouter(), ["a"], 0) for _ in range(limits.MOST_WAITING_REQUESTS)]
        with pytest.raises(limits.Refusal) as refused:
            queue.submit(Shouter(), ["a"], 0)
        assert refused.value.status == 429
        results[0].cancel()
        queue.submit(Shouter(), ["a"], 0)

    asyncio.run(main())


def test_with_a_key_only_its_holder_translates_under_any_name_of_the_host():
    server = make_server({Direction("de", "en"): Shouter()}, Guard("127.0.0.1", "sésame"))
    with listen(Address(port=0), has_key=True) as listener:
        place = listener.getsockname()

        def status(key):
            with closing(HTTPConnection(*place, timeout=120)) as connection:
                body = json.dumps({"q": "a", "source": "de", "target": "en", "api_key": key})
                connection.request(
                    "POST", "/translate", body, {"Content-Type": "application/json", "Host": "mt.example"}
                )
                return connection.getresponse().status

        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            assert [*map(status, [None, "", "sésam", "\ud800", ["sésame"], "sésame"])] == [403] * 5 + [200]
        finally:
            server.should_exit = True
            thread.join()


def test_the_guide_states_each_limit():
    guide = (ROOT / "docs/guides/serving.md").read_text()
    assert all(f" {value:,} " in guide for name, value in vars(limits).items() if name.startswith("MOST_"))
