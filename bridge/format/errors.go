package format

import "errors"

// ErrMissingBlock marks a file of which the file system has no sound copy of some part. A node that comes back may
// still bring one, so unlike damage it is never a reason to remove anything.
var ErrMissingBlock = errors.New("HDFS has no sound replica of one of its blocks")
