package hadoop

import (
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"sync"
)

var accountNames sync.Map

// LocalUser is the name of the account that runs this process.
func LocalUser() string { return AccountName(os.Getuid()) }

// AccountName is the name of one of this machine's users, or its number if it has none.
func AccountName(uid int) string {
	name, isKnown := accountNames.Load(uid)
	if !isKnown {
		name, _ = accountNames.LoadOrStore(uid, lookUpAccount(strconv.Itoa(uid)))
	}
	return name.(string)
}

func lookUpAccount(uid string) string {
	account, err := user.LookupId(uid)
	if err == nil {
		return account.Username
	}
	// A static program reads only /etc/passwd. getent asks LDAP and the other directories too.
	entry, err := exec.Command("getent", "passwd", uid).Output()
	name, _, isEntry := strings.Cut(string(entry), ":")
	if err != nil || !isEntry {
		return uid
	}
	return name
}
