//go:build full

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// asStranger runs a program as a user who is in no passwd file, and whom a read-only folder stops, unlike root.
const asStranger = "unshare --user --map-user 54321 --map-group 54321 env -u USER -u LOGNAME -u XDG_CACHE_HOME "

// strangerSandbox skips the test where asStranger cannot work.
func strangerSandbox(t *testing.T) *sandbox {
	s := parallelSandbox(t)
	argv := strings.Fields(asStranger + "true")
	output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		s.ErrorAs(err, new(*exec.ExitError), "the test needs util-linux")
		t.Skipf("this user may not make user namespaces: %s", output)
	}
	return s
}

const needsItsSurroundings = `
import getpass, os, pathlib, tempfile, huggingface_hub.constants as hub, own_package, torch
home = pathlib.Path.home()
assert pathlib.Path(hub.HF_TOKEN_PATH).read_text() == (home / ".netrc").read_text() == "secret"
downloads = pathlib.Path(torch.hub.get_dir(), "checkpoints")
assert (downloads / "old.pth").read_text() == "weights"
for cache in downloads, pathlib.Path(hub.HF_HUB_CACHE), home / ".triton/cache", home / ".config/matplotlib":
    cache.mkdir(parents=True, exist_ok=True)
    (cache / "new").write_text("cached")
loader = torch.utils.data.DataLoader(torch.arange(10), batch_size=5, num_workers=2, timeout=60)
print(getpass.getuser(), "sums", sum(int(batch.sum()) for batch in loader), "in", os.path.realpath(tempfile.mkdtemp()))
`

func TestLongARankWorksWithAReadOnlyHomeNoNameAndALongTMPDIR(t *testing.T) {
	s := strangerSandbox(t)
	home := filepath.Join(s.top, "home")
	s.write("../home/.netrc", "secret")
	s.write("../home/.cache/huggingface/token", "secret")
	s.write("../home/.cache/torch/hub/checkpoints/old.pth", "weights")
	packages := s.exec("env", "HOME="+home, "python", "-c", "import site; print(site.getusersitepackages())").exits(0)
	s.write("../home"+strings.TrimPrefix(strings.TrimSpace(packages.stdout()), home)+"/own_package.py", "")
	s.exec("chmod", "-R", "a-w", home).exits(0)
	defer func() { s.exec("chmod", "-R", "u+w", home).exits(0) }()
	listHome := func() string { return s.exec("find", home).exits(0).stdout() }
	before := listHome()
	long := filepath.Join(s.top, strings.Repeat("container_", 12))
	s.NoError(os.Mkdir(long, 0o700))
	s.setenv("FAKESPARK_WRAP=" + asStranger + fmt.Sprintf("HOME=%s TMPDIR=%s", home, long))

	s.write("needs.py", needsItsSurroundings)
	s.submit("needs.py").exits(0).says("54321 sums 45 in " + long + "/torchwick-")
	s.nothingSurvives()
	s.Equal(before, listHome())
	left, err := os.ReadDir(long)
	s.NoError(err)
	s.Empty(left)
	marks, _ := filepath.Glob("/dev/shm/__KMP_REGISTERED_LIB_*_54321")
	s.Empty(marks, "the ranks and their workers have left OpenMP's marks")
}

func TestARankCanWriteToWhateverHomeItsContainerHas(t *testing.T) {
	s := strangerSandbox(t)
	s.write("write.sh", `mkdir -p ~/.cache && touch ~/.cache/probe "$TMPDIR/probe" && echo "$USER is at home in $HOME"`)
	write := func(container string, flags ...any) *command {
		s.setenv("FAKESPARK_WRAP=" + asStranger + container)
		return s.submit(words(flags...), "--no-python sh write.sh").exits(0)
	}
	for _, container := range []string{"HOME=/home/", "-u HOME", "HOME=/no/such/home TMPDIR=/no/such/tmp"} {
		write(container).says("54321 is at home in " + s.tmp + "/torchwick-")
	}
	write("USER=ada HOME=" + s.top).says("ada is at home in " + s.top + "\n")
	s.FileExists(filepath.Join(s.top, ".cache", "probe"))
	write("HOME=/home/", "--env HOME="+s.tmp).says("is at home in " + s.tmp + "\n")
}
