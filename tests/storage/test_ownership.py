"""A command replaces or deletes only what it wrote."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_clr import UsageError
from hf_clr.storage import ownership
from hf_clr.storage.ownership import OwnedFiles, output_folder, outputs_in


def write(files, **texts):
    with files.writing() as draft:
        for name, text in texts.items():
            (draft / name).write_text(text)


def texts_under(folder):
    return {path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_our_files_are_replaced_even_in_a_copy_and_nobody_elses_are(tmp_path):
    write(OwnedFiles(tmp_path / "first", "report"), a="old")
    folder = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    (folder / "b").write_text("mine")
    (folder / "c").symlink_to("nowhere")
    files = OwnedFiles(folder, "report")
    files.check(["a", "absent"])
    with pytest.raises(UsageError, match=r"would replace \(b, c\)"):
        files.check("abc")
    with pytest.raises(UsageError, match=r"would replace \(a\)"):
        OwnedFiles(folder, "export").check("a")
    with pytest.raises(UsageError, match="is an input"):
        files.check("a", inputs=[folder / ".." / "copy" / "a"])
    write(files, a="new")
    files.delete("abc")
    assert {path.name for path in folder.glob("[!_]*")} == {"b", "c"} and not (folder / "_kept").exists()


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from(["user", "write", "delete"]), st.sampled_from("ab")), max_size=8))
def test_no_order_of_events_loses_a_users_text(tmp_path_factory, events):
    files, standing, displaced = OwnedFiles(tmp_path_factory.mktemp("events"), "run"), {}, set()
    for number, (event, name) in enumerate(events):
        if event == "user":
            (files.folder / name).write_text(standing.setdefault(name, f"mine {number}"))
        elif event == "write":
            write(files, **{name: f"ours {number}"})
            displaced |= {standing.pop(name, None)} - {None}
        else:
            files.delete(name)
            assert not files.owns(name)
            displaced |= {standing.pop(name)} if name in standing and not (files.folder / name).exists() else set()
    assert displaced | {*standing.values()} <= texts_under(files.folder)


def test_a_kill_between_two_files_leaves_both_ours(tmp_path, monkeypatch):
    def publish_one(draft, final):
        if final.name == "b":
            raise KeyboardInterrupt
        draft.replace(final)

    files = OwnedFiles(tmp_path, "run")
    write(files, a="old", b="old")
    monkeypatch.setattr(ownership, "publish", publish_one)
    with pytest.raises(KeyboardInterrupt):
        write(files, a="new", b="new")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["new", "old"] and files.owns("a") and files.owns("b")


def test_a_file_from_before_the_record_is_known_by_its_format(tmp_path):
    (tmp_path / "a").write_text("signed")
    files = OwnedFiles(tmp_path, "report", lambda path: path.read_text() == "signed")
    files.check("a")
    write(files, a="new")
    assert "signed" not in texts_under(tmp_path) and outputs_in(tmp_path) == {tmp_path / "a"}


@pytest.mark.parametrize("record", ["", "[]", '{"../a": []}', '{"a": 1}'])
def test_a_damaged_record_is_named(tmp_path, record):
    (tmp_path / "_written-by-run.json").write_text(record)
    with pytest.raises(UsageError, match="damaged"):
        OwnedFiles(tmp_path, "run").check("a")


@pytest.mark.parametrize("name", [None, "", " ", __file__, f"{__file__}/under"])
def test_an_output_folder_is_named_and_is_no_file(name):
    with pytest.raises(UsageError, match="output_dir"):
        output_folder(name)
