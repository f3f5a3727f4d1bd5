package hadoop

import (
	"os"
	"os/user"
	"strconv"
)

// LocalUser is the name of the account that runs this process.
func LocalUser() string {
	uid := strconv.Itoa(os.Getuid())
	account, err := user.LookupId(uid)
	if err == nil {
		return account.Username
	}
	return uid
}
