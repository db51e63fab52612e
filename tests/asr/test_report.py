"""The page of a run, in a real browser."""

import base64
import io
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
import soundfile

from hubbub import HubbubError
from hubbub.report import write_report

ODD = """</td><script>document.title='ran'</script><img src=x onerror="document.title='ran'">=1+1"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def in_browser(page, folder):
    """What the browser has made of the page, with how large it drew each picture."""
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        assert not os.environ.get("HUBBUB_NEED_ALL")
        pytest.skip("there is no Chromium")
    (frame := folder / "frame.html").write_text(
        f'<iframe src="{page.as_uri()}" width="1100" onload="const page = this.contentDocument;'
        "for (const each of page.querySelectorAll('polyline, .bar, .gauge'))"
        "  each.dataset.width = each.getBoundingClientRect().width;"
        'document.documentElement.innerHTML = page.documentElement.innerHTML"></iframe>'
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom"
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={folder}/profile",
    ]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
    return Page(subprocess.check_output([*command, frame.as_uri()], text=True, timeout=90))


def test_the_page_draws_the_run_and_its_text_stays_text(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "<b>run", ignore=shutil.ignore_patterns("stages"))
    summary = json.loads((run / "summary.json").read_text())
    assert sum(row[2] for row in summary["dev"]["commonest_errors"]) <= summary["dev"]["errors"]
    _, _, words, wrong = np.array(summary["dev"]["by_speaker"], object).sum(axis=0)
    assert (words, wrong) == (summary["dev"]["words"], summary["dev"]["errors"])
    summary["dev"]["commonest_errors"].append([ODD, "", 1])
    (key, place), *_ = summary["dev_audio"].items()
    summary["dev"]["worst"] = [{"id": key, "reference": ODD, "hypothesis": ODD}]
    summary["dev"]["by_speaker"][0][0] = ODD
    (run / "summary.json").write_text(json.dumps(summary))
    (run / "skipped.tsv").write_text(f"{ODD}\tkind\tdetail\n")
    page = in_browser(write_report(run, tmp_path / "page.html"), tmp_path)
    assert page.texts.count(ODD) == 5 and page.texts.count("<b>run") == 2
    assert not any(tag in ("script", "img", "b") or "href" in own for tag, own in page.tags)
    ((tag, source),) = [(tag, own["src"]) for tag, own in page.tags if "src" in own]
    played = soundfile.info(io.BytesIO(base64.b64decode(source.partition(",")[2])))
    assert tag == "audio" and abs(played.duration - soundfile.info(place["file"]).duration) < 0.1
    assert {f"{summary['wer']:.4g}", "trainer", "worker 1", "staleness, frames"} <= {*page.texts}
    widths = [float(own["data-width"]) for tag, own in page.tags if tag == "polyline"]
    assert len(widths) >= 5 and min(widths) > 100
    assert (
        sum(float(own["data-width"]) for _, own in page.tags if "bar" in own.get("class", ""))
        > 2000
    )


def test_an_unfinished_run_has_a_page_and_another_folder_has_none(trained, tmp_path):
    with pytest.raises(HubbubError, match="is not a run"):
        write_report(tmp_path)
    shutil.copy(trained / "run.json", tmp_path)
    (tmp_path / "metrics.jsonl").write_bytes((trained / "metrics.jsonl").read_bytes()[:300])
    assert "not yet finished" in write_report(tmp_path).read_text()
