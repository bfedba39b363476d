import base64
import html
import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from browser import chromium, console_errors
from command import selfplay

from cluster.display import summary
from cluster.games import make_compiler
from cluster.report import render
from cluster.report.history import History
from cluster.report.plots import Plots
from cluster.report.upload import upload
from cluster.run import ladder
from cluster.run.config import checked
from cluster.run.directory import RunDirectory
from cluster.run.progress import Counters, Progress
from cluster.tracking.mirror import Mirror
from gate.ratings import Pairing
from selfplay.cli.report import report
from selfplay_common.errors import InputError

HOSTILE = "\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{ 7*7 }} $\\frac$ &amp;"
MATCH = {"pairs": 128, "score": 0.55, "margin_of_error": 0.03, "passed": True}
CLIPPED = """return [...document.querySelectorAll(".card, table, td")]
    .filter(one => one.scrollWidth > one.clientWidth + 1 || one.scrollHeight > one.clientHeight + 1)
    .map(one => one.outerHTML.slice(0, 200))"""
SCORED = "score 0.8500 beats 0.8000; match passed at 55.0% +- 3.0% over 128 pairs"


def start(time, config=None, **changes):
    config = config or {"seed": 0}
    return {"kind": "start", "time": time, "invocation": 1, "config": config, "changes": changes}


def metrics(time, steps, loss=0.5, cpu=0):
    values = {"loss/value": loss, "cpu_seconds/learner": cpu, "games": 10 * steps}
    return {"kind": "metrics", "time": time, "steps": steps, "values": values}


def gate(time, measurements, promoted=True, reason="the first candidate", match=None):
    event = {"kind": "gate", "time": time, "steps": time, "games": 0, "records": 0, "match": match}
    return event | {"measurements": measurements, "promoted": promoted, "reason": reason}


def stop(time):
    return {"kind": "stop", "time": time, "state": "finished"}


def run_of(path, *events):
    run = RunDirectory(path)
    with run.claimed():
        run.begin(checked({}))
    if events:
        (path / "journal.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    return run


def words(page):
    text = re.sub(r"<style>.*</style>|<[^>]*>", " ", page.replace("<wbr>", ""), flags=re.DOTALL)
    return " ".join(html.unescape(text).split())


@pytest.mark.parametrize(
    "score, said", [(0.76, "about 200 Elo, so more training should help"), (0.5, "gain little")]
)
def test_it_says_what_the_last_doubling_of_cpu_time_gained(tmp_path, score, said):
    run = run_of(tmp_path, start(0))
    for number, cpu in enumerate((100, 200, 400), start=1):
        run.journal.append(**metrics(cpu, cpu, cpu=cpu))
        met = Pairing(f"champion {number}", f"champion {number - 1}", 10**6, score)
        files = {ladder.FILE: ladder.encode_pairings([met] * (number > 1))}
        run.promote(files, {"steps": cpu, "score": 0.5})
    assert said in words(render([run]))


def test_time_leaves_out_the_gaps_and_a_crash_loses_steps_but_no_cpu_time(tmp_path):
    run = run_of(
        tmp_path,
        *(start(1000), metrics(1010, 100, cpu=20), stop(1020), {"kind": "other", "time": 4000}),
        *(start(5000, seed=[0, 1]), metrics(5010, 200, cpu=40), metrics(5020, 300, cpu=60)),
        *(start(9000), metrics(9010, 210, cpu=42), metrics(9020, 310, cpu=62)),
    )
    history = History(run, "run")
    (losses,) = Plots([history]).losses()
    assert losses.x_label == "seconds" and losses.rules == [20, 40]
    np.testing.assert_equal(losses.lines[0].points[:, 0], [10, np.nan, 30, 40, np.nan, 50, 60])
    assert history.cpu_seconds == {"learner": 80} and history.totals["steps"] == 310
    assert [(one.seconds, one.kind) for one in history.incidents] == [
        *((20, "stop"), (20, "resume"), (40, "crash"), (40, "resume"), (50, "rollback")),
        (60, "crash"),
    ]
    text = words(render([run]))
    assert "changed seed from 0 to 1" in text and "from step 300 to about 210" in text


def counted(time, seconds):
    return metrics(time, 1) | {"values": {"seconds": seconds, "loss/value": 0.5}}


@pytest.mark.parametrize("began, started", [(0, 10), (-161, 10), (-161, -151)])
def test_time_leaves_out_a_table_built_before_the_start_or_on_a_cluster_after_it(
    began, started, tmp_path
):
    fault = {"kind": "fault", "time": 15, "cause": "a node left"}
    events = fault, counted(20, 20), gate(23, {}), counted(600, 600), stop(600)
    history = History(run := run_of(tmp_path, start(started) | {"began": began}, *events), "run")
    assert list(history.metrics["loss/value"][::2]) == [20, 600]
    assert history.decisions[0].seconds == 23
    assert "Training time 10 min 00 s" in words(render([run]))


def test_time_goes_on_through_a_crash_and_stands_while_the_machine_sleeps(tmp_path):
    first = start(0), counted(50, 50), gate(4000, {}), counted(4005, 55)
    second = start(9000), counted(9002, 52), counted(9007, 57)
    history = History(run_of(tmp_path, *first, *second), "run")
    assert list(history.metrics["loss/value"][::2]) == [50, 55, 55, 60]


def test_a_run_that_has_not_reported_has_the_time_of_its_status(tmp_path):
    run = run_of(tmp_path, start(0), stop(170))
    run.write_status(Progress(Counters(seconds=9), state="finished").status())
    assert History(run, "run").seconds == 9


def test_a_fit_trains_from_its_start(tmp_path):
    events = start(0, {"game": "backgammon-policy"}), metrics(30, 9), stop(31)
    assert History(run_of(tmp_path, *events), "run").seconds == 31


def test_the_page_names_the_game_and_the_dates(tmp_path):
    noon = datetime(2026, 3, 7, 12, tzinfo=UTC).timestamp()
    short = run_of(tmp_path / "short", start(noon), stop(noon + 600))
    long = run_of(tmp_path / "long", start(noon), stop(noon + 9), start(noon + 86400))
    assert "short kalah-6-4 · 2026-03-07 12:00 to 12:10 UTC" in words(render([short]))
    text = words(render([short, long]))
    assert "2 runs compared kalah-6-4" in text and "12:00 to 2026-03-08 12:00 UTC" in text
    assert "UTC" not in words(render([run_of(tmp_path / "damaged", start(1e300))]))


def test_a_run_that_has_barely_started_is_shown_live_and_then_crashed(tmp_path):
    run = run_of(tmp_path)
    assert "No candidate has met the gate yet" in words(render([run]))
    run.write_status(Progress(Counters(games=1234, cpu_seconds={"a": 30, "b": 10})).status())
    text = words(render([run]))
    assert "State starting" in text and "Games 1,234" in text and "a 75.0% 30 s" in text
    status = json.loads((tmp_path / "status.json").read_text())
    status["driver"]["began"] = 0
    (tmp_path / "status.json").write_text(json.dumps(status))
    text = words(render([run]))
    assert "State crashed" in text and "crash the driver ended without stopping" in text
    assert "Strength" not in text and "Rating ladder" not in text


def test_damaged_lines_and_nan_losses_are_passed_over(tmp_path):
    damaged = [7], {"kind": "gate", "time": 2}, metrics("noon", 1), metrics(3, 1, float("nan"))
    run = run_of(tmp_path, start(0), *damaged, metrics(4, 2, loss=0.25))
    with (tmp_path / "journal.jsonl").open("ab") as file:
        file.write(b'\xff\n{"kind": "metr')
    (tmp_path / "status.json").write_text("{")
    history = History(run, "run")
    assert list(history.metrics["loss/value"]) == [4, 0.25] and not history.decisions
    assert "Steps 2" in words(render([run]))


def test_the_page_gives_each_decision_and_the_champions_results_for_any_game(tmp_path):
    def measured(share):
        bands = {"by_pips_left/equity/100-149": share - 0.1, "by_pips_left/equity/50-99": share}
        return {
            "score": share,
            "battery/a/b.bin/seat_0": share,
            "battery/a/b.bin/seat_1": 0.125,
        } | bands

    run = run_of(
        tmp_path,
        start(0),
        metrics(0, 0),
        gate(10, measured(0.6)),
        gate(50, measured(0.8), True, "it won", MATCH),
        gate(60, measured(0.7), False, "it lost", MATCH | {"score": 0.01}),
    )
    text = words(render([run]))
    assert "Promoted 2 of 3 The champion Against its predecessor 55.0% ± 3.0" in text
    assert "not promoted 0.0% to 4.0% it lost 50 s 50 promoted 52.0% to 58.0% it won" in text
    assert "Seat 0 Seat 1 a/b.bin 80.0% 12.5%" in text and "Agreement by pips left" in text
    plots = Plots([History(run, "run")])
    champion, earlier = plots.bands()["pips left"][0].lines
    np.testing.assert_allclose(champion.points, [[50, 0.8], [100, 0.7]])
    np.testing.assert_allclose(earlier.points, [[50, 0.6], [100, 0.5]])
    promoted, refused = plots.matches()[0].lines
    assert promoted.points.tolist() == [[50, 0.55, 0.03]] and refused.marks == "hollow"


def test_the_headline_says_what_it_is_made_of_and_rows_have_the_champions_numbers(tmp_path):
    found = {"score": 0.85, "agreement/value": 0.9, "battery/random/seat_0": 0.5, "tactics/a": 0.8}
    promotion = {"kind": "promotion", "time": 20, "number": 7, "steps": 20}
    events = start(0), metrics(1, 0), promotion, gate(20, found, True, SCORED, MATCH)
    text = words(render([run_of(tmp_path, *events)]))
    assert "The champion Composite score 85.00% Against its predecessor 55.0%" in text
    assert "90.0% agreement with known results on test positions (weight 0.8), 50.0% of" in text
    assert "20 s 20 champion 7 52.0% to 58.0%" in text


def test_a_score_that_the_gate_does_not_use_is_not_shown_and_no_solver_is_named(tmp_path):
    found = {"score": 0.836, "agreement/value": 0.95}
    found |= {"battery/minimax:2/seat_0": 0.1, "battery/minimax:2/seat_1": 0}
    run = run_of(tmp_path, start(0), gate(5, found), gate(9, found, True, "match passed", MATCH))
    text = words(render([run]))
    assert "The champion Against its predecessor 55.0% ± 3.0 Against minimax:2 5.0%" in text
    assert "no measure of strength" in text and not re.search(r"(?i)solve|83\.6|composite", text)
    champion = {"number": 2, "steps": 9, "score": 0.836}
    shown = summary(Progress(Counters(), gate=found, champion=champion).status())
    assert (shown["champion"], shown["points against"]) == ("2 (step 9)", "minimax:2 5%")
    assert shown["test positions"] == "value 95.0%"


@pytest.mark.parametrize(
    "pairs, score, cause",
    [
        (1024, 0.519, "the test ran out of pairs before it could decide"),
        (200, 0.519, "the test ran out of pairs before it could decide"),  # A small game's all.
        (256, 0.519, "the test ran out of time before it could decide"),
        (128, 0.45, "the candidate is clearly weaker"),
    ],
)
def test_a_stored_rejection_is_given_its_cause(pairs, score, cause, tmp_path):
    match = {"pairs": pairs, "score": score, "margin_of_error": 0.013, "passed": False}
    begun = start(0, {"gate.most_pairs": 1024, "gate.round_pairs": 128})
    stored = f"match not passed over {pairs} pairs"
    events = (gate(9, {}, False, reason, match) for reason in (stored, f"{stored}: {cause}"))
    decisions = History(run_of(tmp_path, begun, *events), "run").decisions
    assert [one.reason for one in decisions] == [f"{stored}: {cause}"] * 2


def test_a_game_with_stakes_is_reported_in_points_per_game_alone(tmp_path):
    found = {"score": 0.836, "points/pubeval/mean": -1.86, "points/pubeval/error": 0.2}
    found |= {"battery/pubeval/seat_0": 0.19}
    begun = start(0) | {"game": "backgammon", "stakes": 3}
    text = words(render([run_of(tmp_path, begun, gate(9, found, True, "it won", MATCH))]))
    assert "Against pubeval -1.86 ± 0.20" in text and "+0.12 to +0.48" in text
    assert "pubeval -1.86" in text.partition("Results by")[2] and "83.6" not in text
    assert "%" not in text.replace("95%", "") and "Test positions" not in text


def test_runs_share_a_chart_only_if_they_share_its_scale(tmp_path):
    found = {"score": 0.5}

    def history(name, seed):
        events = start(0, {"seed": seed}), metrics(1, 1), gate(2, found, True, SCORED, MATCH)
        return History(run_of(tmp_path / name, *events), name)

    plots = Plots([history("a", 0), history("b", 1), history("c", 0)])
    assert [one.title for one in plots.strength()] == [
        "Composite score: a, c",
        "Composite score: b",
    ]
    assert len(plots.matches()) == 3 and [len(one.lines) for one in plots.losses()] == [3]
    text = words(render([RunDirectory(tmp_path / name) for name in "ab"]))
    assert "The champion" not in text and "losses of different runs cannot be compared" in text


def test_a_run_of_days_is_thinned_and_keeps_its_shape_and_every_decision(tmp_path):
    end = 2 * 86400
    events = [metrics(time, time, loss=1 - time / end / 2) for time in range(20, end + 1, 20)]
    events += [gate(time, {"score": 0.9}, False, "no", MATCH) for time in range(90, end, 180)]
    run = run_of(tmp_path, start(0), *sorted(events, key=lambda event: event["time"]))
    (losses,) = Plots([History(run, "run")]).losses()
    hours, loss = losses.lines[0].points.T
    assert losses.x_label == "hours" and len(hours) == 200 and hours[-1] > 47.8
    np.testing.assert_allclose(loss, 1 - hours / 96)
    page = render([run])
    assert page.count("52.0% to 58.0%") == 960 and len(page) < 500_000


def test_runs_are_overlaid_in_their_own_colours_from_any_thread(tmp_path):
    runs = [
        run_of(tmp_path / name / "run", start(0), metrics(5, 1, loss), metrics(9, 2, loss / 2))
        for name, loss in [("a", 0.5), ("b", 0.9)]
    ]
    with ThreadPoolExecutor(3) as pool:
        (page,) = set(pool.map(render, [runs] * 3))
    key = {name: tint for tint, name in re.findall(r'color: (#\w+)"></i>([\w/]+)</span>', page)}
    (picture,) = re.findall(r"base64,([^\"]+)", page)
    assert key["a/run"] != key["b/run"]
    assert all(f"stroke: {tint}".encode() in base64.b64decode(picture) for tint in key.values())


def test_hostile_text_stays_text_and_the_page_asks_for_nothing_and_fits_a_phone(tmp_path):
    name, flat = "<img src=x onerror=alert(3)>" + "w" * 80, HOSTILE.replace("/", "")
    found = {"score": 0.5, f"battery/opponent{HOSTILE}/seat_0": 1, f"tactics/theme{HOSTILE}": 1}
    events = [
        start(0, {f"key{HOSTILE}": "</style></td><script>alert(4)</script>"}),
        metrics(1, 1) | {"values": {f"loss/{HOSTILE}": 1, f"cpu_seconds/part{HOSTILE}": 1}},
        gate(2, found | {f"by_{flat}/{flat}/1-2": 1}, True, f"reason{HOSTILE}", MATCH),
        *[{"kind": "fault", "time": 3, "cause": f"fault{HOSTILE}"}] * 29,
    ]
    runs = [run_of(tmp_path / each, *events) for each in (name, "plain")]
    (tmp_path / "report.html").write_text(render(runs), "utf-8")
    asked = []

    class Files(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with (
        chromium() as browser,
        HTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as server,
    ):
        server.timeout = 30
        threading.Thread(target=server.handle_request, daemon=True).start()
        phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        browser.get(f"http://127.0.0.1:{server.server_port}/report.html")
        text, scripts, pictures, width, loads = browser.execute_script("""
            return [
                document.body.textContent,
                document.querySelectorAll("script, [onerror]").length,
                [...document.images].map(image => image.naturalWidth > 0),
                document.documentElement.scrollWidth,
                performance.getEntriesByType("resource").map(entry => entry.name),
            ]""")
        faults = browser.find_element("css selector", "#incidents .card")
        assert faults.text.count("fault" + HOSTILE) == 11 and "All 30 rows" in faults.text
        faults.find_element("tag name", "summary").click()
        assert faults.text.count("fault" + HOSTILE) == 29
        assert browser.execute_script(CLIPPED) == []
        # The page's policy would block a request, and the console would tell of it.
        assert (console_errors(browser), loads, asked) == ([], [], ["/report.html"])
    for place in ("key", "opponent", "theme", "part", "reason", "fault"):
        assert place + HOSTILE in text
    assert name in text and scripts == 0 and pictures == [True] * 7 and width == 360


def test_the_command_writes_the_page_and_makes_no_store(tmp_path):
    run_of(tmp_path / "run")
    done = selfplay("report", "run", "./run/", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "Wrote run/report.html\n")
    assert done.stderr.startswith("warning:") and "no MLflow store" in done.stderr
    assert [entry.name for entry in tmp_path.iterdir()] == ["run"]
    assert "<h1>run</h1>" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_bad_input_is_refused(tmp_path):
    run = run_of(tmp_path / "run").path
    with pytest.raises(InputError, match="holds no run"):
        report([run, tmp_path])
    with pytest.raises(InputError, match="cannot write"):
        report([run], run / "run.json" / "page.html")


def test_the_page_is_logged_to_the_runs_that_the_store_has(kalah, tmp_path, sqlite_store):
    unknown, known, warnings = run_of(tmp_path / "unknown"), run_of(tmp_path / "known"), []
    Mirror(known, kalah, make_compiler(kalah), pytest.fail).catch_up()
    assert upload("<p>é", "page.html", [unknown, known], warnings.append) == [known]
    assert len(warnings) == 1 and str(unknown.path) in warnings[0]
    client = sqlite_store
    (logged,) = client.search_runs([client.get_experiment_by_name(kalah.name).experiment_id])
    client.download_artifacts(logged.info.run_id, "page.html", str(tmp_path))
    assert (tmp_path / "page.html").read_text("utf-8") == "<p>é"


def test_a_dead_server_or_an_empty_database_gives_only_a_warning(tmp_path, monkeypatch):
    run, empty, warnings = run_of(tmp_path / "run"), tmp_path / "empty.db", []
    empty.touch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for uri in (f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}", f"sqlite:///{empty}"):
            monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
            assert upload("", "report.html", [run], warnings.append) == []
    assert "failed" in warnings[0] and "secret" not in warnings[0]
    assert "no MLflow store" in warnings[1] and empty.stat().st_size == 0
