package hadoop

import (
	"log/slog"
	"regexp"
	"strconv"
	"strings"
)

// Principal is a Kerberos name, such as nn/node1@EXAMPLE.COM.
type Principal struct {
	Components []string
	Realm      string
}

// ParsePrincipal leaves the realm empty if the text has none.
func ParsePrincipal(text string) Principal {
	name, realm, _ := strings.Cut(text, "@")
	return Principal{Components: strings.Split(name, "/"), Realm: realm}
}

// nameRule matches DEFAULT, or RULE:[COMPONENTS:FORMAT](FILTER)s/FROM/TO/g/L, of which all after the bracket may be
// left out.
var nameRule = regexp.MustCompile(`DEFAULT|RULE:\[(\d*):([^\]]*)\](?:\(([^)]*)\))?(?:s/([^/]*)/([^/]*)/(g)?)?/?(L)?`)

var groupNumber = regexp.MustCompile(`\$\d+`)

// ShortName is the user that Hadoop takes a principal for, by the rules in hadoop.security.auth_to_local. If none
// applies here it is the first component, since the NameNode may have rules that the gateway lacks.
func (c *Configuration) ShortName(principal Principal, defaultRealm string) string {
	for _, rule := range nameRule.FindAllStringSubmatch(c.Get("hadoop.security.auth_to_local"), -1) {
		if rule[0] == "DEFAULT" && principal.Realm == defaultRealm {
			break
		}
		name, applies, err := applyRule(rule, principal)
		if err != nil {
			slog.Warn("a rule of hadoop.security.auth_to_local is passed over", "rule", rule[0], "error", err)
		}
		if applies {
			return name
		}
	}
	return principal.Components[0]
}

func applyRule(rule []string, principal Principal) (name string, applies bool, err error) {
	count, format, filter, from, to, global, lower := rule[1], rule[2], rule[3], rule[4], rule[5], rule[6], rule[7]
	if count != strconv.Itoa(len(principal.Components)) {
		return "", false, nil
	}
	parts := append([]string{principal.Realm}, principal.Components...)
	name = groupNumber.ReplaceAllStringFunc(format, func(reference string) string {
		number, err := strconv.Atoi(reference[1:])
		if err != nil || number >= len(parts) {
			return reference
		}
		return parts[number]
	})
	if filter != "" {
		applies, err = regexp.MatchString("^(?:"+filter+")$", name)
		if !applies {
			return "", false, err
		}
	}
	if from != "" || to != "" {
		name, err = substitute(name, from, to, global != "")
	}
	if lower != "" {
		name = strings.ToLower(name)
	}
	return name, err == nil, err
}

// substitute is Java's replaceFirst, or its replaceAll.
func substitute(text, from, to string, all bool) (string, error) {
	pattern, err := regexp.Compile(from)
	if err != nil {
		return "", err
	}
	// Go would read $1_x as the group named 1_x.
	template := groupNumber.ReplaceAllStringFunc(to, func(group string) string { return "${" + group[1:] + "}" })
	if all {
		return pattern.ReplaceAllString(text, template), nil
	}
	match := pattern.FindStringSubmatchIndex(text)
	if match == nil {
		return text, nil
	}
	return text[:match[0]] + string(pattern.ExpandString(nil, template, text, match)) + text[match[1]:], nil
}
