// Package account gives ranks a user's name and a home that they can write to, whatever their container has.
package account

import (
	"context"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Runner runs a tool, and returns what it has printed.
type Runner func(ctx context.Context, argv ...string) (string, error)

// nameVariables are where Python looks for the user's name, before it asks the system.
var nameVariables = []string{"LOGNAME", "USER", "LNAME", "USERNAME"}

// Env returns the variables that ranks need beyond this process's own. If the home cannot be written, it makes the
// folder spareHome take its place.
func Env(ctx context.Context, spareHome string, run Runner) (map[string]string, error) {
	env := map[string]string{}
	home := os.Getenv("HOME")
	hasName := slices.ContainsFunc(nameVariables, func(name string) bool { return os.Getenv(name) != "" })
	if home == "" || !hasName {
		name, knownHome := lookUp(ctx, run)
		if !hasName {
			env["USER"] = name
			env["LOGNAME"] = name
		}
		if home == "" {
			home = knownHome
		}
	}
	env["HOME"] = home
	if !isShared(home) && isWritable(home) {
		return env, nil
	}
	env["HOME"] = spareHome
	err := mirror(home, spareHome)
	if err != nil {
		return nil, fmt.Errorf("cannot make a home for the ranks, who may not write to %q: %w", home, err)
	}
	return env, nil
}

// lookUp finds this process's user. One whom the system does not know is named by number, and has no home.
func lookUp(ctx context.Context, run Runner) (name, home string) {
	id := strconv.Itoa(os.Getuid())
	// A static program reads only /etc/passwd, while getent knows a directory's users too.
	printed, err := run(ctx, "getent", "passwd", id)
	fields := strings.Split(printed, ":")
	if err == nil && len(fields) == 7 {
		return fields[0], fields[5]
	}
	known, err := user.LookupId(id)
	if err != nil {
		return id, ""
	}
	return known.Username, known.HomeDir
}

func isWritable(dir string) bool { return unix.Access(dir, unix.W_OK|unix.X_OK) == nil }
