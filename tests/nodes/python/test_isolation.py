"""A process serves one job, and each `code` step finds it as a fresh script would."""

import psutil
import pytest

PID = "import os; return os.getpid()"


def test_one_jobs_arithmetic_and_logging_do_not_reach_another(rig):
    meddle = "import decimal, logging\ndecimal.getcontext().prec = 3\nlogging.basicConfig(filename='theirs.log')"
    add = "import decimal, logging\nlogging.warning('mine')\nreturn str(decimal.Decimal('1234.56') + 1)"
    steps = [rig.code(add if n % 2 else meddle, job=f"job-{n % 2}") for n in range(20)]
    rig.finish(*steps)
    assert {(step.output, step.text) for step in steps[1::2]} == {("1235.56", "WARNING:root:mine\n")}
    assert (rig.folder / "theirs.log").read_text() == ""


def test_even_a_patched_class_stays_in_its_job(rig):
    rig.python("import fractions; fractions.Fraction.__add__ = lambda *_: 0", job="a")
    assert rig.python("import fractions; return int(fractions.Fraction(1) + 1)", job="b").output == 2


def test_a_job_is_its_name_folder_interpreter_and_env(rig, bare_python):
    jobs = [{}, {"job": "other"}, {"cwd": str(rig.root)}, {"cwd": None}, {"env": {"A": "1"}}, {"env": {"A": "2"}}]
    jobs.append({"python": bare_python})
    first, second = ([rig.python(PID, **job).output for job in jobs] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(jobs)


def test_variables_that_python_reads_as_it_starts_take_effect_in_their_own_job_only(rig):
    source = "import sys, locale\nreturn [sys.flags.hash_randomization, __debug__, locale.setlocale(locale.LC_CTYPE)]"
    usual = rig.python(source).output
    env = {"PYTHONHASHSEED": "0", "PYTHONOPTIMIZE": "1", "PYTHONWARNINGS": "error", "LC_ALL": "C"}
    assert rig.python(source, env=env).output == [0, False, "C"]
    assert rig.python(source, job="other").output == usual != [0, False, "C"]


def test_few_interpreters_stay_when_such_a_variable_differs_for_each_run(rig):
    steps = [rig.code("import os; return os.getppid()", env={"PYTHONHASHSEED": str(n)}) for n in range(1, 7)]
    rig.finish(*steps)
    fork_servers = {step.output for step in steps}
    assert len(fork_servers) == 6
    rig.until(lambda: sum(map(psutil.pid_exists, fork_servers)) == 4)
    assert rig.python("return 1", env={"PYTHONHASHSEED": "1"}).output == 1


def test_the_runs_of_a_job_share_a_process_but_not_the_modules_in_their_own_folders(rig):
    seen = []
    for name in "ab":
        (rig.root / name).mkdir()
        (rig.root / name / "made.py").write_text(f"NAME = {name!r}")
        source = "import made, os; return made.NAME, os.getpid()"
        seen.append(rig.python(source, cwd=str(rig.root / name), cwd_is_temporary=True).output)
    assert seen == [["a", seen[0][1]], ["b", seen[0][1]]]


# What to import, how to change the setting, and how to see it.
SETTINGS = [
    ("decimal", "decimal.getcontext().prec = 3", "decimal.getcontext()"),
    ("decimal", "decimal.setcontext(decimal.BasicContext)", "decimal.getcontext()"),
    ("decimal", "decimal.DefaultContext.prec = 3", "decimal.Context()"),
    ("logging", "logging.basicConfig(level='DEBUG')", "logging.root.handlers, logging.root.level"),
    ("logging", "logging.disable()", "logging.getLogger('a').isEnabledFor(30)"),
    ("logging", "logging.getLogger('a.b').setLevel(50)", "logging.getLogger('a.b').isEnabledFor(30)"),
    ("logging", "logging.getLogger('a').addFilter(bool)", "logging.getLogger('a').filters"),
    ("logging", "logging.setLogRecordFactory(dict)", "logging.getLogRecordFactory()"),
    ("logging, time", "logging.Formatter.converter = time.gmtime", "logging.Formatter.converter"),
    ("logging, warnings", "logging.captureWarnings(True)", "warnings.showwarning.__module__"),
    ("logging.config", "logging.config.dictConfig({'version': 1})", "logging.getLogger('a').disabled"),
    ("warnings", "warnings.simplefilter('error')", "warnings.filters"),
    ("socket", "socket.setdefaulttimeout(1)", "socket.getdefaulttimeout()"),
    ("locale", "locale.setlocale(locale.LC_CTYPE, 'C')", "locale.setlocale(locale.LC_ALL)"),
    ("random", "random.seed(1)", "random.getstate() == random.Random(1).getstate()"),
    ("sys", "sys.setrecursionlimit(200)", "sys.getrecursionlimit()"),
    ("sys", "sys.tracebacklimit = 0", "hasattr(sys, 'tracebacklimit')"),
    ("sys", "sys.excepthook = print", "sys.excepthook"),
    ("sys", "sys.argv.append('-v')", "sys.argv"),
    ("sys", "sys.stdout.reconfigure(encoding='ascii')", "sys.stdout.encoding"),
    ("sys", "sys.set_int_max_str_digits(0)", "sys.get_int_max_str_digits()"),
    ("gc", "gc.disable()", "gc.isenabled()"),
    ("signal", "signal.signal(signal.SIGPIPE, signal.SIG_DFL)", "signal.getsignal(signal.SIGPIPE)"),
    ("signal", "signal.pthread_sigmask(signal.SIG_BLOCK, [15])", "signal.pthread_sigmask(signal.SIG_BLOCK, [])"),
    ("signal", "signal.alarm(600)", "signal.getitimer(signal.ITIMER_REAL)"),
    ("os, time", "os.environ['TZ'] = 'XYZ-3'; time.tzset()", "time.tzname"),
    ("os, subprocess", "os.putenv('PUT', '1')", "subprocess.getoutput('echo $PUT')"),
    ("tempfile", "tempfile.tempdir = '/nowhere'", "tempfile.gettempdir()"),
    ("csv", "csv.field_size_limit(5)", "csv.field_size_limit()"),
    ("csv", "csv.register_dialect('mine')", "sorted(csv.list_dialects())"),
    ("calendar", "calendar.setfirstweekday(6)", "calendar.firstweekday()"),
    ("mimetypes", "mimetypes.add_type('a/b', '.mine')", "mimetypes.guess_type('x.mine')"),
    ("sqlite3", "sqlite3.register_converter('mine', int)", "sorted(sqlite3.converters)"),
    ("builtins, gettext", "gettext.install('mine')", "hasattr(builtins, '_')"),
    ("multiprocessing as m", "m.set_start_method('spawn')", "m.get_start_method(allow_none=True)"),
]


def test_settings_do_not_carry_over_and_the_process_stays(rig):
    worker = rig.python(PID).output
    for modules, change, look in SETTINGS:
        source = f"import {modules}\nbefore = repr(({look}))\n{change}\nreturn before, repr(({look}))"
        (first, changed), (second, _) = rig.python(source).output, rig.python(source).output
        assert second == first != changed, change
    assert rig.python(PID).output == worker


@pytest.mark.parametrize(
    ("modules", "change", "look"),
    [
        ("os", "os.nice(1)", "os.getpriority(os.PRIO_PROCESS, 0)"),
        ("resource as r", "r.setrlimit(r.RLIMIT_NOFILE, (99, 99))", "r.getrlimit(r.RLIMIT_NOFILE)"),
        ("socket", "socket.getaddrinfo = print", "socket.getaddrinfo.__name__"),
    ],
)
def test_a_change_that_cannot_be_undone_costs_the_process(rig, modules, change, look):
    source = f"import {modules}\nbefore = {look}\n{change}\nreturn before, {look}"
    (first, changed), (second, _) = rig.python(source).output, rig.python(source).output
    assert second == first != changed


def test_the_event_loop_of_an_earlier_run_is_forgotten(rig):
    source = "import asyncio\nloop = asyncio.get_event_loop()\nloop.run_until_complete(asyncio.sleep(0))\nloop.close()"
    assert [rig.python(source).output for _ in range(2)] == [None, None]


def test_a_step_that_adds_a_log_handler_prints_each_line_once_and_keeps_its_imports(rig):
    (rig.folder / "helper.py").write_text("print('loading')")
    source = "import helper, logging\nlog = logging.getLogger('job')\nlog.addHandler(logging.StreamHandler())\n"
    logs = [rig.python(source + "log.warning('line')").text for _ in range(3)]
    assert logs == ["loading\nline\n", "line\n", "line\n"]


SET_UP = "logging.basicConfig(format='set up: %(message)s')"


@pytest.mark.parametrize(
    "helper",
    [
        f"{SET_UP}\ndef prepare(): pass",
        f"import functools\n@functools.cache\ndef prepare(): {SET_UP}",
    ],
    ids=["as it loads", "once"],
)
def test_what_the_jobs_own_module_sets_up_holds_in_every_run(rig, helper):
    (rig.folder / "helper.py").write_text(f"import logging\n{helper}")
    source = "import helper, logging\nhelper.prepare()\nlogging.warning('line')"
    assert [rig.python(source).text for _ in range(3)] == ["set up: line\n"] * 3


def test_what_an_installed_package_sets_up_stays_with_it_and_the_steps_own_changes_go(rig):
    packages = rig.root / "site-packages"
    packages.mkdir()
    (packages / "library.py").write_text(
        "import atexit, decimal, os, warnings\nprint('loading')\natexit.register(print, 'too early')\n"
        "decimal.getcontext().prec = 50\nos.environ['LIBRARY'] = '1'\nwarnings.filterwarnings('ignore', 'theirs')"
    )
    change = (
        "decimal.getcontext().rounding = 'ROUND_UP'; os.environ['STEP'] = '1'; warnings.filterwarnings('ignore', 'my')"
    )
    look = """import library
context, patterns = decimal.getcontext(), [each[1].pattern for each in warnings.filters if each[1]]
return context.prec, context.rounding, os.getenv('LIBRARY'), os.getenv('STEP'), patterns"""
    first, second = (
        rig.python(f"import decimal, os, warnings\n{prelude}\n{look}", env={"PYTHONPATH": str(packages)})
        for prelude in (change, "")
    )
    assert (first.text, first.output) == ("loading\n", [50, "ROUND_UP", "1", "1", ["theirs", "my"]])
    assert (second.text, second.output) == ("", [50, "ROUND_HALF_EVEN", "1", None, ["theirs"]])


def test_an_installed_packages_import_hook_stays(rig):
    (packages := rig.root / "site-packages").mkdir()
    (packages / "hook.py").write_text("import builtins, functools as f\nbuiltins.__import__ = f.partial(__import__)")
    source = "import hook; return type(__import__).__name__"
    assert [rig.python(source, env={"PYTHONPATH": str(packages)}).output for _ in range(2)] == ["partial"] * 2


@pytest.mark.parametrize("ending", ["", "raise ValueError", "exit()"])
def test_exit_hooks_run_when_each_step_ends(rig, ending):
    (rig.folder / "helper.py").write_text("import atexit\natexit.register(print, 'from the module')")
    source = """import atexit, helper
atexit.register(print, 'from the step')
atexit.register(lambda: 1 / 0)
atexit.unregister(atexit.register(lambda: print('withdrawn')))
"""
    for _ in range(2):
        log = rig.python(source + ending).text
        assert log.endswith("ZeroDivisionError: division by zero\nfrom the step\nfrom the module\n")
        assert "withdrawn\n" not in log


def test_finalizers_still_work_after_a_step_has_used_one(rig):
    source = "import os, tempfile\nreturn os.path.exists(tempfile.TemporaryDirectory().name)"
    assert [rig.python(source).output for _ in range(2)] == [False, False]


def test_logging_and_open_files_are_flushed(rig):
    source = """import logging, logging.handlers
logging.root.addHandler(logging.handlers.MemoryHandler(100, target=logging.FileHandler('log')))
logging.warning('line')
def write():
    global file
    file = open('data', 'w')
    file.write('kept')
write()
"""
    assert rig.python(source).output is None
    assert [(rig.folder / name).read_text() for name in ("log", "data")] == ["line\n", "kept"]


@pytest.mark.parametrize("ending", ["import sys; sys.exit(0)", "exit()", "raise SystemExit", "await x(); quit(0)"])
def test_exiting_with_zero_is_success(rig, ending):
    assert rig.python(f"async def x(): pass\n{ending}\nreturn 1").output is None
    assert rig.python("import sys; return sys.stdin.read()").output == ""


def test_functions_and_classes_of_a_step_work_in_a_process_pool(rig):
    source = """import concurrent.futures, dataclasses, multiprocessing
factor = input
@dataclasses.dataclass
class Result:
    value: int
def run(n):
    return Result(n * factor)
with multiprocessing.Pool(2) as pool, concurrent.futures.ProcessPoolExecutor(1) as executor:
    return [*pool.map(run, [1, 2]), executor.submit(run, 3).result()]
"""
    for factor in (2, 3):
        step = rig.python(source, variables={"input": factor})
        assert (step.output, step.text) == ([{"value": n * factor} for n in (1, 2, 3)], "")


@pytest.mark.parametrize("keyword", ["global", "nonlocal"])
def test_a_function_may_change_the_steps_variables(rig, keyword):
    source = f"count = 0\ndef add():\n    {keyword} count, item\n    count += item\nadd(); add()\nreturn count"
    assert rig.python(source, variables={"item": 2}).output == 4


@pytest.mark.parametrize(
    ("source", "log"),
    [
        ("log = logging.getLogger('a'); log.debug('no'); log.info('yes')", "INFO:a:yes\n"),
        ("logging.debug('no'); logging.info('one'); logging.info('two')", "INFO:root:one\nINFO:root:two\n"),
        ("log = logging.getLogger('a'); log.addHandler(logging.NullHandler()); log.info('yes')", "INFO:a:yes\n"),
        ("logging.basicConfig(format='%(message)s'); logging.info('no'); logging.warning('yes')", "yes\n"),
        ("logging.basicConfig(format='%(message)s', level=10); logging.debug('yes')", "yes\n"),
        ("logging.root.setLevel(20); logging.root.addHandler(logging.StreamHandler()); logging.info('yes')", "yes\n"),
        ("logging.basicConfig(filename='mine.log'); logging.error('no')", ""),
    ],
)
def test_records_from_info_up_reach_the_log_unless_the_job_sets_logging_up(rig, source, log):
    assert [rig.python(f"import logging\n{source}").text for _ in range(2)] == [log, log]
    assert rig.python("import logging; logging.getLogger('a').info('after')").text == "INFO:a:after\n"


@pytest.mark.parametrize(
    ("wait", "clean_up"),
    [
        ("time.sleep(600)", "pass"),
        ("while True: pass", "pass"),
        ("await asyncio.sleep(600)", "await asyncio.sleep(0)"),
        ("time.sleep(600)", "await asyncio.sleep(0)"),
        ("asyncio.run(asyncio.sleep(600))", "pass"),
    ],
)
def test_stopping_a_step_raises_inside_it(rig, wait, clean_up):
    source = f"""import asyncio, atexit, time
atexit.register(print, 'hook')
try:
    print('begun')
    {wait}
except Exception:
    print('swallowed')
finally:
    {clean_up}
    print('cleaned up')
"""
    step = rig.start(rig.code(source))
    rig.first_line(step)
    rig.stop(step)
    assert rig.wait(step).error == "stopped"
    assert step.text.startswith("begun\ncleaned up\n")
    assert step.text.endswith("hook\n")


def test_a_stopped_steps_subprocess_gets_to_clean_up_too(rig):
    script = "trap 'sleep 0.05; echo trapped; exit' TERM; echo begun; while :; do sleep 0.01; done 2>/dev/null"
    step = rig.start(rig.code(f"import subprocess\nsubprocess.run(['sh', '-c', {script!r}])"))
    rig.first_line(step)
    rig.stop(step)
    assert "trapped\n" in rig.wait(step).text


def test_python_is_unbuffered_unless_a_step_says_otherwise(rig):
    look = "import os; return os.environ['PYTHONUNBUFFERED']"
    assert rig.python(look).output == rig.shell("echo $PYTHONUNBUFFERED").output["stdout"] == "1"
    assert rig.python(look, env={"PYTHONUNBUFFERED": ""}).output == ""
    assert rig.python("import os; print('last words', end=''); os._exit(1)").text == "last words"
