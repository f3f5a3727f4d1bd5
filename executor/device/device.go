// Package device finds, chooses and watches an executor's accelerators, through their vendors' tools.
package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"torchwick/bridge/api"
	"torchwick/bridge/job"
)

// Runner runs a tool, and returns all that it has printed, also if it fails.
type Runner func(ctx context.Context, argv ...string) (string, error)

// card is a device as its vendor's tool lists it.
type card struct {
	api.Device
	// token names it in the visible-devices variable, and serial on the whole host.
	token, serial string
	// busID and board say where an Ascend chip is. The chips of one board may share a bus id.
	busID, board string
	// near lists the CPUs that are closest to it.
	near []int
}

// cardList is all the cards that this process can see.
type cardList struct {
	cards  []card
	driver string
}

func (s cardList) find(token string) (card, bool) {
	i := slices.IndexFunc(s.cards, func(c card) bool {
		return c.token == token || strings.HasPrefix(token, "GPU-") && strings.HasPrefix(c.serial, token)
	})
	if i < 0 {
		return card{}, false
	}
	return s.cards[i], true
}

// distance rises as the link between two cards gets worse.
type distance func(a, b card) int

type vendor struct {
	variable string
	list     func(context.Context, Runner) (cardList, error)
	// locate notes each card's nearest CPUs.
	locate func(context.Context, Runner, []card) (distance, error)
}

var vendors = map[job.DeviceKind]vendor{
	job.GPU: {"CUDA_VISIBLE_DEVICES", listNVIDIA, locateNVIDIA},
	job.NPU: {"ASCEND_RT_VISIBLE_DEVICES", listAscend, locateAscend},
}

// errDriver means that the tool has run, and says that no device works.
var errDriver = errors.New("the driver does not answer")

// Request is what an executor is to have.
type Request struct {
	Kind         job.DeviceKind
	Count, Ranks int
	// Given holds Spark's addresses. With none, the devices are chosen here.
	Given []string
	Run   Runner
}

// Set is an executor's devices, in the order of its local ranks. A nil Set has none.
type Set struct {
	request Request
	vendor
	// Driver is the version of the vendor's driver, and Warnings says what could not be found out.
	Driver   string
	Warnings []string
	// Claims keep other executors on this host off the devices, for as long as they are open.
	Claims []*os.File

	mu    sync.Mutex
	cards []card
}

func (s *Set) warnf(format string, args ...any) {
	s.Warnings = append(s.Warnings, fmt.Sprintf(format, args...))
}

// visible is the tokens that an existing variable restricts this process to.
func (v vendor) visible() (tokens []string, restricted bool) {
	list, restricted := os.LookupEnv(v.variable)
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }), restricted
}

// Acquire takes the devices that were given, or else the best-connected healthy ones that are free.
func Acquire(ctx context.Context, request Request) (*Set, error) {
	s := &Set{request: request, vendor: vendors[request.Kind]}
	found, err := s.list(ctx, request.Run)
	tokens, restricted := s.visible()
	switch {
	case errors.Is(err, errDriver):
		return nil, unhealthy(err.Error())
	case err != nil && len(request.Given) == 0 && !restricted:
		return nil, &api.Failure{
			Kind:    api.FailEnvironment,
			Message: fmt.Sprintf("the %ss cannot be listed: %v", request.Kind, err),
			Remedy:  fmt.Sprintf("Put the vendor's tool on PATH, or name the devices in %s.", s.variable),
		}
	case err != nil:
		s.warnf("the devices are used unchecked: %v", err)
	}
	s.Driver = found.driver
	between := distance(func(card, card) int { return 0 })
	if len(found.cards) > 0 {
		known, err := s.locate(ctx, request.Run, found.cards)
		if err != nil {
			s.warnf("the topology is unknown, so no rank is bound to CPUs: %v", err)
		} else {
			between = known
		}
	}
	if len(request.Given) > 0 {
		tokens, err = s.resolve(request.Given)
		if err != nil {
			return nil, err
		}
	} else if !restricted {
		s.cards = found.cards
	}
	for _, token := range tokens {
		c, listed := found.find(token)
		if !listed {
			c = card{Device: api.Device{Kind: request.Kind, ID: token}, serial: token}
			if len(found.cards) > 0 && !strings.HasPrefix(token, "MIG-") {
				c.Problem = "its vendor's tool does not list it"
			}
		}
		c.token = token
		s.cards = append(s.cards, c)
	}
	if len(request.Given) == 0 {
		err := s.choose(ctx, between)
		if err != nil {
			return nil, err
		}
	}
	s.arrange(ctx, between)
	return s, nil
}

// resolve turns Spark's addresses into tokens. Where the visible-devices variable is set, they are indexes into it.
func (s *Set) resolve(addresses []string) (tokens []string, err error) {
	visible, restricted := s.visible()
	for _, address := range addresses {
		index, err := strconv.Atoi(address)
		switch {
		case !restricted || err != nil && slices.Contains(visible, address):
			tokens = append(tokens, address)
		case err == nil && index >= 0 && index < len(visible):
			tokens = append(tokens, visible[index])
		default:
			value := strings.Join(visible, ",")
			return nil, &api.Failure{
				Kind:    api.FailEnvironment,
				Message: fmt.Sprintf("Spark has given device %s, and %s is %q", address, s.variable, value),
				Remedy:  "The discovery script must list indexes into that variable.",
			}
		}
	}
	return tokens, nil
}

// Addresses returns the devices' addresses as Spark must be told them. It is the inverse of resolve.
func (s *Set) Addresses() (addresses []string) {
	visible, restricted := s.visible()
	for _, c := range s.cards {
		addresses = append(addresses, c.token)
		if restricted {
			addresses[len(addresses)-1] = strconv.Itoa(slices.Index(visible, c.token))
		}
	}
	return addresses
}

// arrange puts the ranks' own devices first, and narrows each one's CPUs to those that may be used.
func (s *Set) arrange(ctx context.Context, between distance) {
	if s.request.Kind == job.NPU {
		s.arrangeAscend(ctx)
	} else if s.request.Ranks < len(s.cards) {
		first := best(s.cards, s.request.Ranks, between)
		s.cards = append(first, slices.DeleteFunc(s.cards, func(c card) bool { return has(first, c) })...)
	}
	for i, c := range s.cards {
		s.cards[i].near = allowed(c.near)
		s.cards[i].CPUs = formatCPUs(s.cards[i].near)
	}
}

func unhealthy(what string) *api.Failure {
	const remedy = "Have that node repaired, or taken out of the queue."
	return &api.Failure{Kind: api.FailDevice, Message: what, Remedy: remedy}
}

// Env shows the ranks these devices, and no other.
func (s *Set) Env() map[string]string {
	if s == nil {
		return nil
	}
	var tokens, ids []string
	for _, c := range s.cards {
		tokens = append(tokens, c.token)
		ids = append(ids, c.ID)
	}
	env := map[string]string{s.variable: strings.Join(tokens, ",")}
	_, restricted := s.visible()
	if s.request.Kind == job.NPU {
		env["ASCEND_VISIBLE_DEVICES"] = strings.Join(ids, ",")
	} else if !restricted {
		// CUDA would otherwise number the fastest first, unlike nvidia-smi.
		env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
	}
	return env
}

// CPUs returns the CPUs that a rank is to be bound to, or none.
func (s *Set) CPUs(localRank int) []int {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cards[localRank%len(s.cards)].near
}

// Devices describes the devices as they were at the last check.
func (s *Set) Devices() (devices []api.Device) {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.cards {
		devices = append(devices, c.Device)
	}
	return devices
}

// Check takes new readings, and returns a failure if a device is unhealthy. If the vendor's tool cannot be understood,
// all devices count as healthy.
func (s *Set) Check(ctx context.Context) error {
	if s == nil {
		return nil
	}
	found, err := s.list(ctx, s.request.Run)
	if errors.Is(err, errDriver) {
		return unhealthy(err.Error())
	} else if err != nil {
		return nil // Acquire has warned of it.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, c := range s.cards {
		j := slices.IndexFunc(found.cards, func(now card) bool { return now.serial == c.serial })
		if j >= 0 {
			s.cards[i].Device = found.cards[j].Device
			s.cards[i].Address = c.Address
			s.cards[i].CPUs = c.CPUs
		} else if c.Name != "" {
			s.cards[i].Problem = "it has vanished from its vendor's tool"
		}
	}
	i := slices.IndexFunc(s.cards, func(c card) bool { return c.Problem != "" })
	if i >= 0 {
		return unhealthy(s.cards[i].describeProblem())
	}
	return nil
}

func (c card) describeProblem() string {
	return fmt.Sprintf("%s %s is bad: %s", c.Kind, c.ID, c.Problem)
}

// reading parses a number. It is nil for what a tool prints when it has none, such as "[N/A]".
func reading(text string) *int64 {
	number, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return nil
	}
	return &number
}

func unreadable(tool, output string, err error) error {
	first, _, _ := strings.Cut(strings.TrimSpace(output), "\n")
	if first != "" || err == nil {
		return fmt.Errorf("%s printed what torchwick cannot read: %.120q", tool, first)
	}
	return fmt.Errorf("%s: %w", tool, err)
}
