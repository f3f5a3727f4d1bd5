package launch

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// exchangeBytes is all the memory through which an executor's ranks exchange gradients, however large those are.
const exchangeBytes = 16 << 20

// Exchange is what an attempt's ranks on one executor exchange gradients through: shared memory, and a socket between
// each two of them. Neither has a name, so both end with the last rank. _torchwick.reduce.peers uses them.
type Exchange struct {
	memory *os.File
	// sockets holds each local rank's ends, by the name under which the rank gets them.
	sockets []map[string]*os.File
}

// NewExchange makes one for so many ranks. Its memory costs nothing until they use it.
func NewExchange(ranks int) (*Exchange, error) {
	fd, err := unix.MemfdCreate("gradients", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	e := &Exchange{memory: os.NewFile(uintptr(fd), "gradients")}
	err = e.memory.Truncate(exchangeBytes)
	for err == nil && len(e.sockets) < ranks {
		err = e.addRank()
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *Exchange) addRank() error {
	added := len(e.sockets)
	e.sockets = append(e.sockets, map[string]*os.File{})
	for peer := range added {
		ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
		if err != nil {
			return os.NewSyscallError("socketpair", err)
		}
		e.sockets[added][fmt.Sprint("peer-", peer)] = os.NewFile(uintptr(ends[0]), "peer")
		e.sockets[peer][fmt.Sprint("peer-", added)] = os.NewFile(uintptr(ends[1]), "peer")
	}
	return nil
}

// AddTo adds a rank's share to its files.
func (e *Exchange) AddTo(files map[string]*os.File, localRank int) {
	files["gradients"] = e.memory
	maps.Copy(files, e.sockets[localRank])
}

// Close must come as soon as the ranks have started, or they would not see each other die.
func (e *Exchange) Close() error {
	err := e.memory.Close()
	for _, sockets := range e.sockets {
		for _, socket := range sockets {
			err = errors.Join(err, socket.Close())
		}
	}
	return err
}
