package device

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
)

// `npu-smi info` has two lines for each chip. The second has its physical id only where a card has several.
var (
	npuCard = regexp.MustCompile(`^\|\s*(\d+)\s+(\S+)\s*\|\s*([A-Za-z]+)\s*\|\s*\S+\s+(\S+)`)
	npuChip = regexp.MustCompile(`^\|\s*(\d+)(?:\s+(\d+))?\s*\|\s*(\w{4}:\w\w:\w\w\.\w)\s*\|` +
		`\s*(\S+)\s.*?(\d+)\s*/\s*(\d+)\s*\|\s*$`)
	npuTool = regexp.MustCompile(`Version:\s*(\S+)`)
	noNPU   = regexp.MustCompile(`(?i)dcmi (?:module|model) initiali[sz]ed? failed.*`)
)

func listAscend(ctx context.Context, run Runner) (found cardList, err error) {
	output, err := run(ctx, "npu-smi", "info")
	complaint := noNPU.FindString(output)
	if complaint != "" {
		return found, fmt.Errorf("%w: npu-smi says %q", errDriver, complaint)
	}
	table, _, _ := strings.Cut(output, "Process id")
	lines := strings.Split(table, "\n")
	for i := 0; i+1 < len(lines); i++ {
		first := npuCard.FindStringSubmatch(lines[i])
		second := npuChip.FindStringSubmatch(lines[i+1])
		if first == nil && second == nil {
			continue
		} else if first == nil || second == nil || second[2] == "" && second[1] != "0" {
			return cardList{}, unreadable("npu-smi", lines[i]+lines[i+1], nil)
		}
		// The runtime numbers the chips that it can see from 0, on a bare node as in a container.
		c := card{token: strconv.Itoa(len(found.cards)), Device: api.Device{
			Kind:          job.NPU,
			ID:            first[1],
			Name:          first[2],
			Celsius:       reading(first[4]),
			UsePercent:    reading(second[4]),
			MemoryUsedMiB: reading(second[5]),
			MemoryMiB:     reading(second[6]),
		}}
		c.board = first[1]
		c.busID = strings.ToLower(second[3])
		c.serial = c.busID
		if second[1] != "0" {
			c.serial += "/" + second[1]
		}
		if second[2] != "" {
			c.ID = second[2]
		}
		health := strings.ToLower(first[3])
		if health == "alarm" || health == "critical" || health == "unknown" {
			c.Problem = "its health is " + first[3]
		}
		found.cards = append(found.cards, c)
	}
	if len(found.cards) == 0 {
		return found, unreadable("npu-smi", output, err)
	}
	version := npuTool.FindStringSubmatch(output)
	if version != nil {
		found.driver = version[1]
	}
	return found, nil
}

// firstGeneration matches the chips whose servers link them in two rings of four. A plain 910B is one of them. From the
// 910B1 on, each chip has a link to all of its eight.
var firstGeneration = regexp.MustCompile(`^(?:Ascend)?910(?:Pro|Premium)?[AB]$`)

func (c card) isInRing() bool { return firstGeneration.MatchString(c.Name) }

// group numbers the sets of chips that are linked directly.
func (c card) group() int {
	id, _ := strconv.Atoi(c.ID)
	if c.isInRing() {
		return id / 4
	}
	return id / 8
}

func ascendDistance(a, b card) int {
	switch {
	case a.board == b.board:
		return 0
	case a.group() == b.group():
		return 1
	}
	return 10
}

func locateAscend(_ context.Context, _ Runner, cards []card) (distance, error) {
	for i, c := range cards {
		list, _ := os.ReadFile("/sys/bus/pci/devices/" + c.busID + "/local_cpulist")
		cards[i].near = parseCPUs(string(list))
	}
	return ascendDistance, nil
}

// arrangeAscend puts the cards in the rising order that the runtime insists on, and finds their addresses.
func (s *Set) arrangeAscend(ctx context.Context) {
	slices.SortFunc(s.cards, func(a, b card) int {
		return strings.Compare(fmt.Sprintf("%9s", a.token), fmt.Sprintf("%9s", b.token))
	})
	first := s.cards[0]
	if first.isInRing() && len(s.cards)%8 != 0 && first.group() != s.cards[len(s.cards)-1].group() {
		s.warnf("its NPUs are neither all eight nor within cards 0-3 or 4-7, which HCCL refuses on the %s", first.Name)
	}
	configured, _ := os.ReadFile("/etc/hccn.conf")
	for i, c := range s.cards {
		output, _ := s.request.Run(ctx, "hccn_tool", "-i", c.ID, "-ip", "-g")
		s.cards[i].Address = npuAddress(c.ID, output, string(configured))
		if s.cards[i].Address == "" {
			const text = "neither hccn_tool nor /etc/hccn.conf gives an address for npu %s, " +
				"which HCCL needs between hosts"
			s.warnf(text, c.ID)
		}
	}
}

func npuAddress(id, output, configured string) string {
	for _, source := range [][2]string{{output, "ipaddr:"}, {configured, "address_" + id + "="}} {
		for line := range strings.Lines(source[0]) {
			text, found := strings.CutPrefix(strings.TrimSpace(line), source[1])
			address, err := netip.ParseAddr(strings.TrimSpace(text))
			if found && err == nil {
				return address.String()
			}
		}
	}
	return ""
}
