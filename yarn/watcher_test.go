package yarn

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"torchwick/yarn/resourcemanager"
)

const anID = "application_1_0002"

// scriptedManager gives whatever answer it was last told to, and counts the questions.
type scriptedManager struct {
	mu          sync.Mutex
	state       string
	err         error
	byID, byTag int
}

func (m *scriptedManager) answer(state string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = state
	m.err = err
}

func (m *scriptedManager) report(count *int) (resourcemanager.Report, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	*count++
	return resourcemanager.Report{ID: anID, State: m.state}, m.err
}

func (m *scriptedManager) Application(context.Context, string) (resourcemanager.Report, error) {
	return m.report(&m.byID)
}

func (m *scriptedManager) Tagged(context.Context, string) (resourcemanager.Report, error) {
	return m.report(&m.byTag)
}

func watched(t *testing.T, manager *scriptedManager, output string) *Application {
	a := &Application{}
	a.watcher = &watcher{manager: manager, printedID: func() string { return a.printed().ID }}
	a.read(strings.NewReader(output))
	go a.watcher.run(t.Context())
	return a
}

func TestTheResourceManagerIsAskedRarelyAndOutranksTheOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		manager := &scriptedManager{err: resourcemanager.ErrNotFound}
		a := watched(t, manager, "INFO Client: Application report for "+anID+" (state: ACCEPTED)")
		time.Sleep(time.Second)
		require.Equal(t, "ACCEPTED", a.State().State, "an application that is yet to be submitted is not lost")

		manager.answer("RUNNING", nil)
		time.Sleep(time.Hour)
		require.Equal(t, "RUNNING", a.State().State)

		manager.answer("", errors.New("connection refused"))
		time.Sleep(time.Minute)
		require.Equal(t, "ACCEPTED", a.State().State)

		manager.answer("", resourcemanager.ErrNotFound)
		time.Sleep(time.Hour)
		synctest.Wait()
		require.True(t, a.State().Ended())
		require.Contains(t, a.State().Reason(), "forgotten")
		require.InDelta(t, 140, manager.byID, 20)
		require.Zero(t, manager.byTag)
	})
}

func TestAnApplicationWhoseIDIsNotPrintedIsFoundByItsTag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		manager := &scriptedManager{state: "ACCEPTED"}
		a := watched(t, manager, "")
		time.Sleep(time.Minute)
		require.Equal(t, anID, a.State().ID)
		manager.answer("KILLED", nil)
		require.True(t, a.Refresh(t.Context()).Killed())
		require.Equal(t, 1, manager.byTag)
	})
}
