"""The live page, in Chromium."""

import json
import re
import shutil
import signal
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from streamagent.bus.feed import interleave
from streamagent.bus.registry import event_message
from streamagent.formats.codec import label_message
from streamagent.formats.records import Forgotten
from streamagent.formats.topics import Outgoing, Topic
from streamagent.messages import WITHDRAWN, Label
from streamagent.offline.simulate import TASK
from tests.broker import Broker
from tests.support import PROGRAM, Service, eventually, free_port, measurements, require

PATIENCE_MS = 120_000
MARKUP = "<img class=injected src=x>&amp;"

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    require("chromium", install="chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def broker(tmp_path):
    """One that a test may cut off."""
    broker = Broker(tmp_path).start()
    yield broker
    broker.kill()


@contextmanager
def visiting(browser, address, **options):
    """Fails on any console error, and on any request to another host."""
    page, problems, urls = browser.new_page(**options), [], []
    page.set_default_timeout(PATIENCE_MS)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: urls.append(request.url))
    page.goto(address)
    yield page
    assert problems == []
    assert all(url.startswith((address, "data:")) for url in urls)


def test_the_demo_fills_the_page_and_a_decision_opens(browser, embedded, model_path):
    port, log = free_port(), embedded.folder / "demo.log"
    flags = embedded.flags({"http.port": port, "model.initial": str(model_path)})
    demo = Service([*PROGRAM, "demo", *flags], port, log)
    embedded.services.append(demo)
    with visiting(browser, demo.wait_until_ready().address) as page:
        expect(page.locator("#health")).to_contain_text("deciding and learning")
        expect(page.locator("#open .run").first).to_contain_text("%")
        expect(page.locator("#trends canvas")).to_have_count(3)
        expect(page.locator("#confusion td.good").first).to_be_visible()
        expect(page.locator(".tile").first).to_contain_text(re.compile(r"sooner[1-9]\d?%"))
        expect(page.locator(".plate .well.answered").first).to_be_visible()
        expect(page.locator("#plates")).to_contain_text("Can be taken out")

        expect(page.locator("#decisions")).to_contain_text("Answered early")
        page.locator("#decisions").hover()
        page.locator("#decisions tr", has_text="Answered early").first.click()
        expect(page.locator("dialog canvas")).to_have_count(2)
        decision = embedded.decisions()[page.inner_text("#run-title").removeprefix("Run ")]
        verdict = page.locator(".verdict")
        expect(verdict).to_contain_text(decision["label"])
        expect(verdict).to_contain_text(f"Decided at step {decision['step']} of 77")
        page.click("summary")
        expect(page.locator("details table")).to_be_visible()
        expect(page.locator("details tr:last-child td").first).to_have_text(str(decision["step"]))
        page.keyboard.press("Escape")

        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 768, "height": 1024})
        eventually(lambda: page.evaluate("document.body.scrollWidth <= innerWidth"), "the layout")
    page.close()
    demo.stop()


def test_the_page_tells_of_trouble_and_keeps_text_as_text(browser, embedded, runs):
    path = embedded.folder / "config.yaml"
    path.write_text("policy: {mode: live}")
    classes, channels = [MARKUP, "constructor"], [MARKUP, *TASK.channels[1:]]
    task = {"task.classes": classes, "task.channels": channels, "task.max_steps": 77}
    (exports := embedded.folder / "exports").mkdir()
    service = embedded.start("-c", path, settings=task | {"input.folder": str(exports)})
    with visiting(browser, service.address) as page:
        notices = page.locator("#notices")
        expect(notices).to_contain_text("There is no model yet")
        expect(page.locator(".empty")).to_have_count(8)

        (exports / "bad.csv").write_text("no,runs\nhere,either\n")
        (exports / "bad.done").touch()
        done = replace(runs[0], run_id=f"{MARKUP} 1", label=MARKUP)
        begun = replace(runs[1], run_id=f"{MARKUP} 2", values=runs[1].values[:, :9], complete=False)
        bad = json.dumps({"run_id": "x", "step": 1, "values": {f"{MARKUP} 3": 1}}).encode()
        messages = interleave([done, replace(begun, label=None)], channels, labels=True)
        embedded.send([*messages, Outgoing(Topic.MEASUREMENTS, b"x", bad)])
        for number, part in enumerate(["#decisions", "#open", "#rejected"], 1):
            expect(page.locator(part)).to_contain_text(f"{MARKUP} {number}")
        expect(page.locator("#rejected")).to_contain_text("A measurement for x")
        expect(notices).to_contain_text("Measurements were rejected")
        expect(notices).to_contain_text("So far there is 1, and none of constructor")
        embedded.send([label_message(Label("y", "other"))])
        expect(page.locator("#rejected")).to_contain_text("A label for ythe label 'other' is not")

        page.fill("#find", "unknown")
        expect(page.locator("#decisions")).to_contain_text("No run on record has")
        expect(look_up(page, f"{MARKUP} 2")).to_contain_text("It has 9 steps")
        embedded.send(interleave([replace(runs[1], run_id=begun.run_id)], channels, labels=False))
        expect(page.locator("dialog[open]")).to_contain_text("No answer")
        page.click("dialog button")
        expect(page.locator("dialog")).to_be_hidden()

        path.write_text(json.dumps({"policy": {"mode": "shadow", "guarantees": {MARKUP: {}}}}))
        expect(notices).to_contain_text(f"The guarantee for {MARKUP} needs 299 more runs")
        expect(page.locator("#tiles")).to_contain_text("Time that would be freed")
        path.write_text(json.dumps({MARKUP: 1}))
        expect(notices).to_contain_text(f"{MARKUP}: unknown key")
        expect(page.locator("#health")).to_contain_text("Needs a look")
        expect(notices).to_contain_text("1 file in the watched folder has a problem")
        assert page.locator(".injected").count() == 0
    service.stop()
    expect(page.locator("#health")).to_have_text("No connection")
    page.close()


def tiles(page):
    """Each headline figure by its title."""
    texts = (text.split("\n") for text in page.locator(".tile").all_inner_texts())
    return {title: figure for title, figure, *_ in texts}


def look_up(page, text):
    page.fill("#find", text)
    page.press("#find", "Enter")
    return page.locator("dialog[open]")


def test_the_page_stands_on_the_history_through_a_restart(browser, embedded, model_path, runs):
    embedded.settings |= {"model.initial": str(model_path), "stream.timeout_seconds": 2}
    embedded.settings |= {"policy.control_fraction": 0.3, "http.port": (port := free_port())}

    def start(mode):
        flags, log = embedded.flags({"policy.mode": mode}), embedded.folder / f"{mode}.log"
        embedded.services.append(Service([*PROGRAM, "run", "--role=decider", *flags], port, log))
        return embedded.services[-1].wait_until_ready()

    service = start("shadow")
    runs = [
        replace(run, run_id=f"{MARKUP}</script> {'long' * 9}/W{i}x")
        for i, run in enumerate(runs[:60])
    ]
    embedded.send(measurements(runs))
    decided = embedded.decisions(60)
    early = [d for d in decided.values() if d["reason"] == "confident"]
    stop, control = (next(d for d in early if d["control"] is kind) for kind in (False, True))
    labels = {run_id: d["label"] for run_id, d in decided.items()}
    for one in stop, control:
        labels[one["run_id"]] = next(name for name in TASK.classes if name != one["label"])
    embedded.send(label_message(Label(*item)) for item in labels.items())

    page = browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True)
    page.goto(service.address)
    expect(page.locator("#tiles")).to_contain_text("97%Of 60 labelled runs")
    before, report = tiles(page), json.loads(embedded.cli("report", "--json").stdout)
    assert (before["Stops that would be wrong"], before["Runs decided"]) == ("1", "60")
    assert before["Answers came sooner"] == f"{report['sooner']['value']:.0%}"
    assert before["Time that would be freed"] == f"{report['freed']['value']:.0%}"
    cut = """[...document.querySelectorAll("main *:not(.uplot *, select)")]
        .filter((e) => e.clientWidth && e.scrollWidth > e.clientWidth + 1).length"""
    for width in 1024, 390:
        page.set_viewport_size({"width": width, "height": 800})
        eventually(lambda: not page.evaluate(cut), f"all text to fit in {width} px", 10)

    service.stop()
    page.locator("#decisions button").first.click()
    expect(page.locator("#run")).to_contain_text("The service is not answering")
    service = start("live")
    expect(page.locator("#run-verdict")).to_contain_text("The lab's label is")
    page.keyboard.press("Escape")
    expect(page.locator("#decisions button").first).to_be_focused()
    expect(page.locator("#health")).to_have_text("Healthy · deciding")
    assert list(tiles(page).values()) == list(before.values())

    page.click("#tiles button[value=wrong_stops]")
    expect(page.locator("#decisions button")).to_have_text([stop["run_id"]])
    expect(page.locator("#decisions .is-label")).to_contain_text(labels[stop["run_id"]])
    page.locator("#decisions button").dblclick(position={"x": 1, "y": 1})
    expect(page.locator("dialog[open] canvas")).to_have_count(2)
    told = page.inner_text("#run-verdict")
    with page.expect_download() as download:
        page.click("#save")
    files = embedded.folder / "saved.html", embedded.folder / "written.html"
    download.value.save_as(files[0])
    embedded.cli("decisions", "--run", stop["run_id"], "-o", files[1])
    for file in files:
        with visiting(browser, file.as_uri(), offline=True) as saved:
            expect(saved.locator("#run-verdict")).to_have_text(told, use_inner_text=True)
            expect(saved.locator("canvas")).to_have_count(2)
            assert stop["run_id"] in saved.title() and not saved.locator(".injected").count()
            assert stop["decision_id"] in saved.inner_text("#run-sources")
        saved.close()
    page.keyboard.press("Escape")

    page.select_option("#kind", "")
    page.fill("#find", "/w5")
    expect(page.locator("#decisions button")).to_have_count(11)
    page.locator("h1").tap()
    embedded.send(measurements([replace(runs[0], run_id="late/W5")]))
    expect(page.locator("#tiles")).to_contain_text("Runs decided61")
    assert page.locator("#decisions button").count() == 11  # it holds still for the finger

    expect(look_up(page, "/W7x")).to_contain_text("The lab's label is")
    embedded.send([label_message(Label(runs[7].run_id, WITHDRAWN))])
    expect(page.locator("#run-verdict")).to_contain_text("No label counts")
    embedded.send([event_message(Forgotten(time.time(), [runs[7].run_id]))])
    expect(page.locator("#run")).to_contain_text("No run with this id is on record")
    expect(page.locator("#tiles")).to_contain_text("Runs decided60")
    page.close()


def test_the_headline_tells_of_work_that_is_in_vain(browser, embedded, model_path, runs):
    path = embedded.folder / "config.yaml"
    path.write_text("policy: {mode: live, control_fraction: 0}")
    settings = {"model.initial": str(model_path)}
    service = embedded.start("-c", path, "--role", "decider", settings=settings)
    with visiting(browser, service.address) as page:
        notices = page.locator("#notices")
        expect(page.locator("#health")).to_contain_text("Healthy")
        embedded.send(measurements(runs[:10]))  # to their ends, whatever they are told
        expect(notices).to_contain_text("An instrument is not stopping")
        expect(page.locator("#tiles")).to_contain_text("Instrument time freed0%")
        path.write_text("policy: {mode: shadow}")
        expect(page.locator("#health")).to_have_text("Healthy · deciding in shadow mode")

        embedded.send([label_message(Label("A1", runs[0].label))])
        expect(notices).to_contain_text("The last one is for A1")
        expect(page.locator("#health")).to_contain_text("Needs a look")
        embedded.send([label_message(Label(runs[0].run_id, runs[0].label))])
        expect(page.locator("#health")).to_contain_text("Healthy")

        embedded.send(measurements([replace(r, values=1e6 * r.values) for r in runs[10:30]]))
        expect(notices).to_contain_text(re.compile("runs got no answer.*Out of range"))
    page.close()


def test_on_kafka_each_decider_shows_the_whole_history(browser, kafka, broker, model_path, runs):
    kafka.settings |= {"model.initial": str(model_path), "topics.partitions": 2}
    folders = ({"state_dir": str(kafka.folder / name)} for name in "ab")
    deciders = [kafka.start("--role", "decider", settings=one) for one in folders]

    def shares():
        return [len(one.events("deciding")[-1]["partitions"]) for one in deciders]

    eventually(lambda: shares() == [1, 1], "a partition for each")
    kafka.send(measurements(runs[:20], labels=True))
    decided, pages = kafka.decisions(20), [browser.new_page() for _ in deciders]
    for page, decider in zip(pages, deciders, strict=True):
        page.goto(decider.address)
        expect(page.locator("#tiles")).to_contain_text("Of 20 labelled runs")
        assert 0 < decider.metric("decisions_total") < 20
    page, figures = pages[0], tiles(pages[0])
    assert figures == tiles(pages[1])
    run_id = runs[0].run_id
    for one in pages:  # one of them has to fetch its measurements from the bus
        expect(look_up(one, run_id)).to_contain_text(f"at step {decided[run_id]['step']}")
        expect(one.locator("dialog .curve")).to_have_count(len(TASK.channels))
        one.keyboard.press("Escape")

    broker.process.send_signal(signal.SIGSTOP)  # a killed one takes long to come back
    for one in pages:
        expect(one.locator("#health")).to_have_text("Not deciding")
        expect(look_up(one, runs[1].run_id)).to_contain_text("The lab's label is")
    assert tiles(page) == figures
    broker.process.send_signal(signal.SIGCONT)
    kafka.send(measurements(runs[20:22], labels=True))
    for one in pages:
        expect(one.locator("#tiles")).to_contain_text("Of 22 labelled runs")
        expect(one.locator("dialog .curve")).to_have_count(len(TASK.channels))
        one.close()
