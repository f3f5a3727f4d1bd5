package launch

import (
	"errors"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"torchwick/bridge/protocol"
)

// slotWords is the size of one rank's counters, in words of 8 bytes: a cache line, so that ranks do not slow each
// other. _torchwick.steps has the same layout.
const slotWords = 8

// Counters is memory that the agent shares with an attempt's ranks, so that a step costs no message.
type Counters struct {
	File   *os.File
	memory []byte
	words  []atomic.Int64
}

// NewCounters makes counters for the number of ranks given, backed by an unlinked file in dir.
func NewCounters(dir string, ranks int) (*Counters, error) {
	file, err := os.CreateTemp(dir, "counters")
	if err != nil {
		return nil, err
	}
	c := &Counters{File: file}
	size := (ranks + 1) * slotWords * 8
	// The zeros are written out, since a sparse file on a full disk would kill a rank with SIGBUS
	// instead of failing here.
	_, err = file.Write(make([]byte, size))
	err = errors.Join(err, os.Remove(file.Name()))
	if err == nil {
		c.memory, err = unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	c.words = unsafe.Slice((*atomic.Int64)(unsafe.Pointer(&c.memory[0])), size/8)
	return c, nil
}

// Slot is the index of the first word of a rank's counters. The words before the first rank's are the agent's.
func Slot(localRank int) int { return (localRank + 1) * slotWords }

// Generation rises whenever the checkpoint folder may have changed.
func (c *Counters) Generation() *atomic.Int64 { return &c.words[0] }

// The words of a slot.
const (
	wordSteps = iota
	wordBusy
	wordInRound
	wordWorkerSteps
	wordTotal
	wordData
	wordExchange
)

func (c *Counters) word(localRank, word int) *atomic.Int64 { return &c.words[Slot(localRank)+word] }

// Steps counts a rank's steps, with those that its workers made before its own first.
func (c *Counters) Steps(localRank int) int64 {
	return c.word(localRank, wordSteps).Load() + c.word(localRank, wordWorkerSteps).Load()
}

// CountWorkerStep raises the count of a rank's workers to steps, unless it is higher. Calls must not overlap.
func (c *Counters) CountWorkerStep(localRank int, steps int64) {
	count := c.word(localRank, wordWorkerSteps)
	count.Store(max(count.Load(), steps))
}

// InRound counts the steps of a rank's second and further optimizers. They are progress, but no training steps.
func (c *Counters) InRound(localRank int) int64 { return c.word(localRank, wordInRound).Load() }

// Busy is the time that a rank has spent on its steps, less the time that it waited for other ranks.
func (c *Counters) Busy(localRank int) time.Duration {
	return time.Duration(c.word(localRank, wordBusy).Load())
}

// Spent says what the time between a rank's steps has gone on.
func (c *Counters) Spent(localRank int) protocol.Spent {
	return protocol.Spent{
		Total:    time.Duration(c.word(localRank, wordTotal).Load()),
		Data:     time.Duration(c.word(localRank, wordData).Load()),
		Exchange: time.Duration(c.word(localRank, wordExchange).Load()),
	}
}

// Close frees the counters. Nothing may use them afterwards.
func (c *Counters) Close() error { return errors.Join(unix.Munmap(c.memory), c.File.Close()) }
