package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"torchwick/bridge/wait"
)

// recovery measures from the SIGKILL of a rank to that rank's next optimizer step.
func recovery(b *bench) {
	const kills, peerKills, peerRuns = 100, 10, 40
	var peer sample
	peerFailures := 0
	killPeer := func(until int) {
		for run := 0; len(peer) < until && run < peerRuns/2; run++ {
			folder := must(os.MkdirTemp(b.dir, "peer"))
			wanted := until - len(peer)
			got := b.killRanks(wanted, append(torchrun(2), "--max-restarts", "1000", work("recovery.py"), folder)...)
			peer = append(peer, got...)
			if len(got) < wanted {
				peerFailures++
			}
		}
	}
	killPeer(peerKills / 2)
	ours := b.killRanks(kills, "torchwick", "submit", "--store", b.path("store"), "--nproc-per-node", "2",
		"--max-restarts", strconv.Itoa(kills),
		work("recovery.py"), "{checkpoint_dir}")
	killPeer(peerKills)

	ours.print("torchwick, SIGKILL to next step", "s")
	peer.print("torchrun --max-restarts, SIGKILL to next step", "s")
	fmt.Printf("kills that torchrun did not recover from within 30 s: %d\n", peerFailures)
	atMost("torchwick / torchrun", ours.median()/peer.median(), 0.1)
	atLeast("recoveries from 100 kills in a row", float64(len(ours)), kills)
}

// killRanks kills the two ranks in turn, and stops early at a kill that is not recovered from.
func (b *bench) killRanks(kills int, argv ...string) (took sample) {
	journal := must(os.CreateTemp(b.dir, "journal"))
	defer journal.Close()
	p := b.start(append(argv, journal.Name())...)
	defer p.stop()
	// firstStep waits for a process of that rank whose first step came after the time given.
	firstStep := func(rank int, after time.Time, limit time.Duration) (pid int, at time.Time) {
		for time.Since(after) < limit && !p.ended() && wait.Sleep(b.ctx, 100*time.Millisecond) {
			for line := range strings.Lines(string(must(os.ReadFile(journal.Name())))) {
				var r int
				var nanos int64
				n, _ := fmt.Sscanln(line, &r, &pid, &nanos)
				if n == 3 && r == rank && nanos > after.UnixNano() {
					return pid, time.Unix(0, nanos)
				}
			}
		}
		return 0, at
	}
	killed := time.Now()
	for rank := 1; len(took) < kills; rank = 1 - rank {
		pid, _ := firstStep(rank, killed, time.Minute)
		if pid == 0 {
			break
		}
		wait.Sleep(b.ctx, 400*time.Millisecond)
		killed = time.Now()
		must(0, syscall.Kill(pid, syscall.SIGKILL))
		pid, stepped := firstStep(rank, killed, 30*time.Second)
		if pid == 0 {
			break
		}
		took = append(took, stepped.Sub(killed).Seconds())
	}
	return took
}
