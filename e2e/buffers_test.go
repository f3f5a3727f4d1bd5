//go:build full

package e2e

import "testing"

// buffersScript prints how many buffers its rank has mapped at each point, once that is as many as it expects.
const buffersScript = `
import sys, time, torch, torchwick

def mapped():
    with open("/proc/self/maps") as maps:
        return sum("torchwick-buffer" in line for line in maps)

def expect(count, when, work=lambda: None):
    while mapped() < count:
        work()
        time.sleep(0.01)
    print(when, "has", mapped())

weight = torch.nn.Parameter(torch.zeros(1 << 20))
step = torch.optim.SGD([weight], lr=0.1).step
state = torchwick.load()
if not state:
    sys.exit(torchwick.save({"weight": weight + 1}))
if "own" in sys.argv:
    expect(1, "the load")
else:
    time.sleep(0.3)
    expect(0, "the load")
    expect(1, "a step", step)
torchwick.save({"weight": weight + 2})
assert torchwick.load()["weight"].eq(2).all()
expect(1, "the first save")
expect(2, "training on", step)
torchwick.save({"weight": weight + 3})
assert torchwick.load()["weight"].eq(3).all()
expect(2, "the second save")
`

func TestLongBuffersAreReadyBeforeTheSavesThatNeedThem(t *testing.T) {
	s := parallelSandbox(t)
	s.write("buffers.py", buffersScript)
	s.submit("--name first buffers.py").exits(0)
	later := []string{"the first save has 1", "training on has 2", "the second save has 2"}
	s.submit("--name second --resume=first:latest buffers.py").exits(0).
		says("the load has 0", "a step has 1").says(later...)
	s.submit("--name first --resume buffers.py own").exits(0).says("the load has 1").says(later...)
}
