package locate

import (
	"cmp"
	"path"
	"strings"

	"torchwick/bridge/hadoop"
	"torchwick/bridge/job"
)

// findMount looks a folder up in a ViewFS mount table. It returns nil unless everything below the folder lies in one
// HDFS, and for the kinds of link that only Hadoop's client knows.
func findMount(conf *hadoop.Configuration, table, folder string) *job.Mount {
	table = cmp.Or(table, conf.Get("fs.viewfs.mounttable.default.name.key"), "default")
	prefix := "fs.viewfs.mounttable." + table + "."
	point, target := "/", ""
	hasLink := false
	for _, key := range conf.Keys(prefix) {
		kind, link, _ := strings.Cut(strings.TrimPrefix(key, prefix), ".")
		link = path.Clean(link)
		switch {
		case kind == "homedir":
		case kind == "linkFallback" || kind == "linkMergeSlash":
			if !hasLink {
				target = conf.Get(key)
			}
		case kind != "link":
			return nil
		case isWithin(folder, link):
			if len(link) > len(point) {
				point, target, hasLink = link, conf.Get(key), true
			}
		case isWithin(link, folder):
			return nil
		}
	}
	parts := uri.FindStringSubmatch(target)
	if parts == nil || parts[1] != "hdfs" || parts[2] == "" {
		return nil
	}
	return &job.Mount{Path: point, Authority: parts[2], Target: path.Clean("/" + parts[3])}
}

func isWithin(name, folder string) bool {
	return name == folder || strings.HasPrefix(name, strings.TrimSuffix(folder, "/")+"/")
}
