"""A build that never ends costs `tune` its budget, and no more."""

import pytest

# Only a candidate has a team of several. For that, the preprocessor has 2**48 words
# to expand, to nothing.
STUCK = """
words = "".join(f"#define W{n + 1} W{n} W{n}\\n" for n in range(48))
source = "#define W0\\n" + words + '''
void helper(void) {
#if PXL_TEAM > 1
    W48
#endif
}
team task f(in float x[N], out float *y) {
    pxl_once *y = x[0];
}'''
x = np.ones((8, 4), "f4")
"""

NO_CHILD = """
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("no child", m(x).sum())
"""


@pytest.fixture
def tune(program, rt, driver, tmp_path):
    if rt.clusters[0].target.max_team == 1:
        pytest.skip("this driver has one team size")
    return lambda code: program(STUCK + code + NO_CHILD, PXL_DEVICE=driver, PXL_CACHE_DIR=tmp_path)


def test_tuning_ends_without_the_candidate(tune):
    assert "no child 8" in tune("""
m = pxl.sync.map(pxl.Module(source)["f"])
(result,) = m.tune(x, budget=1)
assert (result.tried, result.rejected, result.tuning) == (1, 0, pxl.Tuning()), result
""")


def test_cancelling_kills_the_build(tune):
    assert "no child 8" in tune("""
import trio
f = pxl.Module(source)["f"]
async def main():
    async with pxl.open_runtime() as rt:
        await rt.map(f)(x)
        with trio.move_on_after(2) as scope:
            await rt.map(f).tune(x, budget=1000)
        assert scope.cancelled_caught
trio.run(main)
m = pxl.sync.map(f)
""")


def test_the_usual_team_avoids_a_build_that_sticks_in_intels_compiler(program, driver):
    code = """
f = pxl.define('''def f(double(L,K,J) a, double(K,I,L) b) -> (t) {
t max=! (b((k+1)%K,i,l) > 0 ? b(k,i,l) : 1) where i in 0:I, k in 0:K, l in 0:L
t min= a(l,K-1-k,j) * max(a(l,K-1-k,j), a(l,k,j)) where j in 0:J, k in 0:K, l in 0:L }''')["f"]
print(pxl.sync.map(f)(np.full((64, 17, 33), 2.0), np.full((17, 1, 64), 5.0)))
"""
    assert program(code, PXL_DEVICE=driver).strip() == "4.0"
