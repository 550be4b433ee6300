"""After a restart, a run ends as it would have without one. Or the restart is refused."""

import signal
import xml.etree.ElementTree as ET

import pytest

from tests.plugin.suite import eventually

RESTART = "--gpu-on-poison=restart"
CULPRIT = """
import os, time, simcuda
pytestmark = pytest.mark.gpu
def test_culprit(): simcuda.poison()
"""
VICTIM = CULPRIT + "def test_victim(): simcuda.work()\n"


@pytest.fixture(autouse=True)
def healthy(suite):
    suite.machine()


@pytest.mark.parametrize(
    ("scenario", "options", "said"),
    [
        ({"exclusive": True}, ["--gpu-preflight"], "exclusive-mode GPU"),
        ({"exclusive": True}, [], "exclusive-mode GPU"),
        ({"mps": True}, ["--gpu-preflight"], "an MPS server takes no new client"),
        ({"mps": True}, [], "CUDA_ERROR_MPS_SERVER_NOT_READY"),
    ],
)
def test_no_restart_where_a_fresh_process_would_get_no_gpu(suite, scenario, options, said):
    suite.machine(**scenario)
    suite.write(VICTIM)
    outcome = suite.run(RESTART, *options)
    assert (outcome.code, outcome.tests["test_victim"]) == (1, "skipped")
    assert said in outcome.text


@pytest.mark.parametrize(("status", "code"), [(3, 3), (0, 1)])
def test_a_conftest_may_set_the_exit_status_but_not_to_green(suite, status, code):
    conftest = f"""
        seen = []
        def pytest_runtest_call(item): seen.append(item.name)
        def pytest_sessionfinish(session):
            if "test_bug" in seen: session.exitstatus = {status}
    """
    suite.write(conftest, "conftest.py")
    suite.write(CULPRIT + "def test_bug(): assert 0")
    outcome = suite.run(RESTART)
    assert (outcome.code, outcome.report["run"]["exit_code"]) == (code, code)


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        ("pytest.exit('enough', returncode=7)", 7, "Exit: enough"),
        ("pytest.exit('enough')", 2, "Exit: enough"),
        ("raise KeyboardInterrupt", 2, "KeyboardInterrupt"),
        ("request.session.shouldstop = 'enough'", 2, "Interrupted: enough"),
    ],
)
def test_a_test_may_end_the_run(suite, body, code, said):
    suite.write(f"{CULPRIT}def test_ends(request): {body}\ndef test_never(): open('ran', 'w')")
    outcome = suite.run(RESTART)
    assert (outcome.code, list(outcome.failures)) == (code, ["test_culprit"])
    assert (said in outcome.output, (suite.folder / "ran").exists()) == (True, False)


@pytest.mark.parametrize(
    ("plugin", "victim", "said"),
    [("'ours'", "passed", "1 restart"), ("__import__('ours')", "skipped", "as an object")],
)
def test_plugins_that_were_passed_to_main(suite, plugin, victim, said):
    suite.write("@pytest.fixture\ndef given(): pass", "ours.py")
    suite.write(CULPRIT + "def test_victim(given): pass")
    script = f"import pytest; pytest.main({suite.command(RESTART)[3:]}, plugins=[{plugin}])"
    outcome = suite.execute([suite.python, "-c", script])
    assert (outcome.tests["test_victim"], said in outcome.text) == (victim, True)


def test_what_tests_record_in_junit_is_kept_once(suite):
    suite.write(f"""{CULPRIT}
@pytest.fixture(scope="session", autouse=True)
def always(record_testsuite_property): record_testsuite_property("arch", "sm_80")
def test_records(record_testsuite_property, record_xml_attribute):
    record_testsuite_property("seed", 7)
    record_xml_attribute("owner", "us")
""")
    outcome = suite.run(RESTART, "-ojunit_family=xunit1")
    properties = ET.parse(suite.folder / "junit.xml").iter("property")
    assert [tuple(each.attrib.values()) for each in properties] == [
        ("arch", "sm_80"),
        ("seed", "7"),
    ]
    assert outcome.cases[1].get("owner") == "us"


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("group", [False, True], ids=["pid", "terminal"])
def test_ctrl_c_reaches_the_running_test_once(suite, group):
    suite.write(f"""{CULPRIT}
@pytest.fixture
def server():
    yield
    time.sleep(1); open("torn down", "w")
def test_slow(server): open("started", "w"); time.sleep(300)
""")
    with suite.start(suite.command(RESTART)) as process:
        assert eventually((suite.folder / "started").exists)
        for each in suite.processes() if group else [process]:
            each.send_signal(signal.SIGINT)
        process.communicate()
    assert (process.returncode, (suite.folder / "torn down").exists()) == (2, True)
    assert suite.processes() == []
