"""The page in Debian's Chromium. Each test fails on a console message or a request."""

import shutil

import onnx
import pytest
from support.explained import HOSTILE, hostile_model, long_model, two_layers
from support.looping_model import looping_model

import tensormill as tm
from benchmarks.models import CASES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser, tmp_path):
    page, path, faults = browser.new_page(), tmp_path / "report.html", []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def open_report(report):
        report.save(path)
        page.goto(path.as_uri())
        page.get_by_text("This report").wait_for()
        return page

    yield open_report
    page.close()
    assert faults == []


def choose(page, name):
    page.get_by_role("tab", name=name, exact=True).click()


def search(page, words):
    page.fill("#search", words)
    page.keyboard.press("Enter")


def visit_every_view(page):
    for tab in page.locator("nav [role=tab]").all():
        tab.click()
        assert page.inner_text("#stage")


def is_in_view(page, selector):
    box, canvas = (page.locator(each).bounding_box() for each in (selector, ".canvas"))
    return all(
        0 < box[x] - canvas[x] < canvas[side] for x, side in (("x", "width"), ("y", "height"))
    )


def test_a_node_of_resnet18_is_found_and_its_kernel_opened(opened):
    path = CASES["resnet18"].path()
    name = [node.name for node in onnx.load(path).graph.node if node.op_type == "Conv"][-1]
    report = tm.explain_model(path)
    kernel_name = next(kernel for kernel, nodes in report.calls if repr(name) in " ".join(nodes))
    kernel = next(each for each in report.kernels if kernel_name in each.names)
    page = opened(report)

    choose(page, "Imported")
    search(page, repr(name))
    assert page.inner_text("#inspector h2") == "nn.conv2d"
    assert is_in_view(page, ".node.selected")
    page.locator("#inspector").get_by_role("button", name=kernel_name).click()
    assert page.inner_text("#inspector h2") == kernel_name
    assert page.locator("#inspector .line").all_text_contents() == kernel.steps.splitlines()
    choose(page, "Assembly")
    assert kernel.code["Assembly"].splitlines()[20] in page.text_content("#inspector .code")

    width = page.locator(".node.selected").bounding_box()["width"]
    page.get_by_label("Zoom in").click()
    assert page.locator(".node.selected").bounding_box()["width"] > 1.3 * width
    page.locator(".node.selected").hover()
    page.keyboard.down("Control")
    page.mouse.wheel(0, 100)
    page.keyboard.up("Control")
    page.wait_for_timeout(500)
    assert page.locator(".node.selected").bounding_box()["width"] < 1.2 * width

    choose(page, "Time")
    assert page.get_by_label("Timeline").locator("rect").count() == len(report.calls)
    assert page.get_by_label("Roofline").locator("circle.selected").count() == 1
    choose(page, "Memory")
    page.get_by_label("Memory plan").locator("rect").first.click()
    assert page.inner_text("#inspector h2") == report.calls[0][0]
    choose(page, "Passes")
    page.get_by_text("UseWinograd").click()
    assert "winograd" in "".join(page.locator(".line.added").all_text_contents())
    assert "winograd" not in "".join(page.locator(".line.removed").all_text_contents())


def test_the_copied_program_is_the_whole_text(opened):
    report = tm.explain_model(two_layers(), seconds=None)
    page = opened(report)
    search(page, "first")
    page.get_by_text("Copy with the kernel").click()
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.locator("textarea").press("ControlOrMeta+v")
    assert page.input_value("textarea") == report.kernels[0].program


def test_hostile_names_are_shown_as_text(opened):
    page = opened(tm.explain_model(hostile_model(), seconds=0))
    assert page.inner_text("h1") == HOSTILE[0]
    search(page, "onerror relu")
    links = page.locator("#inspector dd").first.locator("button")
    assert links.all_text_contents() == [f"Relu node {name!r}" for name in HOSTILE]
    visit_every_view(page)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)


def test_five_thousand_nodes_open_folded(opened):
    page = opened(tm.explain_model(long_model(5000), seconds=0))
    choose(page, "Imported")
    assert page.locator(".node").count() == page.locator(".node.part").count() < 100
    page.locator(".node.part").first.click()
    assert page.locator(".node.input").count() == 2
    search(page, "layer987/matmul")
    assert "layer987/matmul" in page.text_content(".node.selected")
    assert is_in_view(page, ".node.selected")
    visit_every_view(page)


def test_control_flow_for_a_foreign_machine(opened):
    page = opened(tm.explain_model(looping_model(), "llvm -mtriple=riscv64-linux-gnu"))
    assert "loop" in page.locator(".region").all_text_contents()
    visit_every_view(page)
    choose(page, "Time")
    assert "Not timed" in page.inner_text("#stage")


def test_a_compiled_file(opened, tmp_path):
    tm.compile_model(two_layers()).save(tmp_path / "m.mill")
    page = opened(tm.explain_model(tmp_path / "m.mill", seconds=0))
    search(page, "second")
    assert "matmul" in page.inner_text("#inspector h2")
    visit_every_view(page)


def test_the_report_works_in_a_notebooks_frame(browser):
    page = browser.new_page()
    page.set_content(tm.explain_model(two_layers(), seconds=None)._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator(".node.kernel").first.click()
    assert "sch." in frame.locator("#inspector .code").inner_text()
