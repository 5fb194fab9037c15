"""Enough of W&B's server, on loopback, for the real client to create a grid sweep, run its agent and log to it."""

import gzip
import json
import re
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from itertools import product

import yaml
from hub_stand_in import serving

PROJECT = {"id": "project", "name": "tests", "entity": {"id": "entity", "name": "me"}}


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        answer = {}
        if self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation) (\w+)", request["query"])
            answer = {
                "data": getattr(self, operation[1] if operation else "", lambda **_: {})(
                    **request.get("variables") or {}
                )
            }
        elif self.path.endswith("/file_stream"):
            history = json.loads(body).get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.server.logged[self.path.split("/")[-2]] += map(json.loads, history)
        content = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = serve

    def Viewer(self, **_):
        return {"viewer": {"id": "me", "entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}}}

    GetViewer = GetDefaultEntity = Viewer

    def ServerFeaturesQuery(self, **_):
        return {"serverInfo": {"features": []}}

    def UpsertSweep(self, config, **_):
        sweep = self.server.sweep = yaml.safe_load(config)
        axes = {name: spec.get("values") or [spec["value"]] for name, spec in sweep["parameters"].items()}
        self.server.waiting = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        return {"upsertSweep": {"sweep": {"name": "grid", "project": PROJECT}, "configValidationWarnings": []}}

    def SweepWithRuns(self, **_):
        sweep = {"id": "grid", "name": "grid", "state": "RUNNING", "config": yaml.safe_dump(self.server.sweep)}
        return {"project": {"sweep": sweep | {"runs": {"edges": []}}}}

    def CreateAgent(self, **_):
        return {"createAgent": {"agent": {"id": "agent"}}}

    def Heartbeat(self, runState, **_):
        commands = []
        if not json.loads(runState):
            commands = [{"type": "exit"}]
            if self.server.waiting:
                args = {name: {"value": value} for name, value in self.server.waiting.pop().items()}
                name = f"trial{len(self.server.waiting)}"
                commands = [{"type": "run", "run_id": name, "program": self.server.sweep["program"], "args": args}]
        return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}

    def UpsertBucket(self, name, **_):
        self.server.started.add(name)
        bucket = {"id": name, "name": name, "displayName": name, "project": PROJECT, "config": "{}"}
        return {"upsertBucket": {"bucket": bucket}}

    def CreateRunFiles(self, run, files, **_):
        places = [{"name": name, "uploadUrl": f"{self.server.url}/upload"} for name in files]
        return {"createRunFiles": {"runID": run, "uploadHeaders": [], "files": places}}

    def log_message(self, *args):
        pass


@contextmanager
def wandb_server(folder):
    """Yields the server, whose `environment` points a new process at it alone."""
    with serving(Handler, logged=defaultdict(list), started=set()) as server:
        server.environment = {
            "WANDB_BASE_URL": server.url,
            "WANDB_MODE": "online",
            "WANDB_API_KEY": "0" * 40,
            **{f"WANDB_{name}_DIR": str(folder) for name in ("CONFIG", "CACHE", "DATA")},
        }
        yield server
