"""The server against a file: `python -m benchmarks.translation.serving MODEL LINES`. Run nothing else meanwhile."""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import psutil

import hf_clr
from benchmarks.records import Record, hardware, print_table, rounded, spread
from hf_clr.cli.process import tune_allocator
from hf_clr.cli.server.access import KEY_VARIABLE
from hf_clr.decoding.ctranslate2_runner import cpu_threads

TRIALS = Record("serving")
CLIENTS = 32
LONE_LINES = 100
MEMORY_READINGS = 10
# A lone sentence may take its decoding time multiplied by the first, plus the second.
LONE_RATIO = 1.2
LONE_MARGIN_MS = 5
PATIENCE_SECONDS = 600


class Server:
    """A running `hf-clr serve`, asked in its first direction."""

    def __init__(self, url, process):
        self.port = urlsplit(url).port
        self.process = psutil.Process(process.pid)
        with self.connect() as connection:
            connection.request("GET", "/languages")
            language = next(each for each in json.load(connection.getresponse()) if each["targets"])
        self.direction = {"source": language["code"], "target": language["targets"][0]}

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS))

    def ask(self, connection, line):
        """Return the line's translation, or None if it is refused."""
        body = json.dumps({"q": line, **self.direction}).encode()
        connection.request("POST", "/translate", body, {"Content-Type": "application/json"})
        return json.load(connection.getresponse()).get("translatedText")

    def ask_at_once(self, lines):
        """Return the translations. Each client sends one line, and the next when it has the answer."""
        answers = [None] * len(lines)
        rows = iter(range(len(lines)))

        def client():
            with self.connect() as connection:
                for row in rows:
                    answers[row] = self.ask(connection, lines[row])

        with ThreadPoolExecutor(CLIENTS) as pool:
            for each in [pool.submit(client) for _ in range(CLIENTS)]:
                each.result()
        return answers


@contextmanager
def serving(model, beams):
    command = [sys.executable, "-m", "hf_clr", "serve", model, "--port=0", f"--num_beams={beams}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | {KEY_VARIABLE: ""}) as process:
        try:
            line = process.stdout.readline() or sys.exit("The server did not start.")
            yield Server(line.split()[-1], process)
        finally:
            process.terminate()


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def throughput(server, translate, lines):
    """Batches of one line for each client, with no server, show what is lost by not sorting the whole file."""
    file_seconds, expected = timed(translate, lines)
    batches = [lines[start : start + CLIENTS] for start in range(0, len(lines), CLIENTS)]
    batch_seconds = sum(timed(translate, batch)[0] for batch in batches)
    server_seconds, answers = timed(server.ask_at_once, lines)
    return {
        "file_seconds": rounded(file_seconds),
        "batch_seconds": rounded(batch_seconds),
        "server_seconds": rounded(server_seconds),
        "lost": answers.count(None),
        "unlike_file": sum(answer != own.text for answer, own in zip(answers, expected, strict=True)),
    }


def lone(server, translate, lines):
    """Each line goes to both in turn, so that a change in the machine's speed touches both."""
    decoding = []
    served = []
    for line in lines[:LONE_LINES]:
        decoding.append(1000 * timed(translate, [line])[0])
        with server.connect() as connection:
            served.append(1000 * timed(server.ask, connection, line)[0])
    within = sum(ours <= LONE_RATIO * own + LONE_MARGIN_MS for ours, own in zip(served, decoding, strict=True))
    medians = {"decoding_ms": rounded(median(decoding)), "server_ms": rounded(median(served))}
    return {**medians, "within": within, "of": len(served)}


def memory(server, lines, requests):
    """Each request begins with a tag of its own. That shows a mixed-up answer, and would show a growing cache."""
    megabytes = []
    lost = 0
    mixed_up = 0
    for reading in range(MEMORY_READINGS):
        numbers = range(requests * reading // MEMORY_READINGS, requests * (reading + 1) // MEMORY_READINGS)
        tags = {number: f'<p id="{number}">' for number in numbers}
        answers = server.ask_at_once([f"{tag}{lines[number % len(lines)]}</p>" for number, tag in tags.items()])
        lost += answers.count(None)
        mixed_up += sum(tag not in answer for tag, answer in zip(tags.values(), answers, strict=True) if answer)
        megabytes.append(round(server.process.memory_info().rss / 2**20, 1))
    return {"megabytes": megabytes, "lost": lost, "mixed_up": mixed_up}


def report_speed(rounds, alone):
    titles = {"file": "The whole file", "batch": f"Batches of {CLIENTS}, no server", "server": f"**{CLIENTS} clients**"}
    rows = []
    for name, title in titles.items():
        seconds = [each[f"{name}_seconds"] for each in rounds]
        shares = [each["file_seconds"] / each[f"{name}_seconds"] for each in rounds]
        rows.append([title, spread(seconds, ".1f", median), spread(shares, ".0%", median)])
    print_table([f"{alone['lines']:,} lines", "Seconds", "Share of the file's speed"], rows)
    lost, unlike = (sum(each[name] for each in rounds) for name in ("lost", "unlike_file"))
    print(f"\nIn all rounds, {lost} answers were lost, and {unlike} were unlike the file's.")
    print("A lone sentence takes a median of {server_ms} ms, and its decoding {decoding_ms} ms.".format(**alone))
    print(f"{alone['within']} of {alone['of']} came within {LONE_RATIO} times their decoding plus {LONE_MARGIN_MS} ms.")


def report_memory(held):
    print("Of {requests:,} requests, {lost} were lost and {mixed_up} mixed up.".format(**held))
    print("Memory after each tenth of them, in MiB:", *held["megabytes"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a run's folder or an export, with one direction")
    parser.add_argument("lines", type=Path, help="a file of sources")
    parser.add_argument("--first", type=int, help="take only so many lines")
    parser.add_argument("--requests", type=int, default=50_000, help="how many the check of memory sends, if any")
    parser.add_argument("--rounds", type=int, default=3, help="how often the file is timed, if at all")
    parser.add_argument("--num_beams", type=int, default=4)
    flags = parser.parse_args()
    lines = flags.lines.read_text().splitlines()[: flags.first]
    key = {"model": flags.model.resolve().name, "file": flags.lines.name, "lines": len(lines), "beams": flags.num_beams}

    tune_allocator()  # As `hf-clr translate` does, and the server too.
    once = partial(TRIALS.once, **key, threads=cpu_threads(), hardware=hardware())
    translator = hf_clr.Translator.load(flags.model, num_beams=flags.num_beams)
    translate = partial(translator.translate_with_warnings, progress=False)
    with serving(flags.model, flags.num_beams) as server:
        translate(lines[: 4 * CLIENTS])  # Neither side's first batch is timed, nor a conversion.
        server.ask_at_once(lines[:CLIENTS])
        measure = partial(throughput, server, translate, lines)
        if flags.rounds:
            rounds = [once(measure, check="throughput", round=number) for number in range(flags.rounds)]
            report_speed(rounds, once(partial(lone, server, translate, lines), check="lone"))
        if flags.requests:
            report_memory(once(partial(memory, server, lines, flags.requests), check="memory", requests=flags.requests))


if __name__ == "__main__":
    main()
