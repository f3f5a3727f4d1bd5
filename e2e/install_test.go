//go:build full

package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func TestLongAnArchiveTrainsItsExample(t *testing.T) {
	s := sparkSandbox(t)
	platform := runtime.GOOS + "-" + runtime.GOARCH
	s.exec("env", "XDG_CACHE_HOME="+os.Getenv("XDG_CACHE_HOME"),
		"make", "-C", root, "dist", "install", "PLATFORMS="+platform, "PREFIX="+s.top).exits(0)
	const unpack = `(cd "$0"; sha256sum -c SHA256SUMS); tar -x --strip-components 1 -f "$0"/*.tar.gz
python -m venv ../venv; ../venv/bin/pip install --no-index --find-links "$0" torchwick
../venv/bin/python -c 'import torchwick.spark._command as c; print("found", c.find_binary())'
../venv/bin/torchwick version`
	s.exec("sh", "-ec", unpack, filepath.Join(root, "dist")).
		exits(0).says("none-any.whl: OK", platform+".tar.gz: OK", "found "+s.top)
	s.binary = "./torchwick"
	s.Regexp(`^torchwick \d+\.\d+\.\d+, commit `, s.run("version").stdout())
	s.Equal(s.run("version").stdout(), s.exec(filepath.Join(s.top, "bin", "torchwick"), "version").exits(0).stdout())
	s.submit("-f examples/ctr/job.yaml").exits(0).lossFell()
}
