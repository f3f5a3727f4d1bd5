package proc

import (
	"fmt"
	"os"
)

// longestTempDir leaves 59 of a socket address's 107 bytes for what libraries add. Python's multiprocessing adds 32.
const longestTempDir = 48

// ShortPath returns a path of the folder that is short enough to hold sockets. It works in every process of this user
// for as long as this one lives, or until release is called.
//
// A link in /tmp would do too, but /tmp may be read-only, and the link would outlast a container that is killed whole.
func ShortPath(dir string) (short string, release func(), err error) {
	if len(dir) <= longestTempDir {
		return dir, func() {}, nil
	}
	folder, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), folder.Fd()), func() { _ = folder.Close() }, nil
}
