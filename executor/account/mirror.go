package account

import (
	"os"
	"path/filepath"
	"strings"
)

const (
	// maxDepth reaches the folders that downloads go into, such as .cache/torch/hub/checkpoints.
	maxDepth = 4
	// maxLinks keeps a large cache from delaying the start.
	maxLinks = 2000
)

// isShared recognises the homes that belong to no user: YARN's /home/, and the / that Docker gives an unknown user.
func isShared(home string) bool {
	return filepath.Clean(home) == "/home" || filepath.Clean(home) == "/"
}

// mirror makes a folder that shows the files of home through links, and takes new files. Packages and credentials are
// thus still found. Programs keep their caches in hidden folders, so those are made anew too, unless they are writable.
func mirror(home, target string) error {
	err := os.MkdirAll(target, 0o700)
	if err != nil || !filepath.IsAbs(home) {
		return err
	}
	links := 0
	// The shallowest folders come first, so that the limit on links hits only the deepest.
	for queue := []string{"."}; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		// What cannot be listed has nothing to show.
		entries, _ := os.ReadDir(filepath.Join(home, dir))
		if dir != "." && links+len(entries) > maxLinks {
			err = os.Symlink(filepath.Join(home, dir), filepath.Join(target, dir))
			entries = nil
		} else {
			err = os.MkdirAll(filepath.Join(target, dir), 0o700)
		}
		if err != nil {
			return err
		}
		for _, entry := range entries {
			name := filepath.Join(dir, entry.Name())
			isHidden := strings.HasPrefix(name, ".")
			switch {
			case !isHidden && isShared(home):
				continue
			case isHidden && strings.Count(name, "/") < maxDepth && isReadOnlyFolder(filepath.Join(home, name)):
				queue = append(queue, name)
			default:
				err = os.Symlink(filepath.Join(home, name), filepath.Join(target, name))
			}
			if err != nil {
				return err
			}
			links++
		}
	}
	return nil
}

func isReadOnlyFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir() && !isWritable(path)
}
