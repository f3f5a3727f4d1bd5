package resourcemanager

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"torchwick/bridge/hadoop"
)

// siteTLS trusts the machine's authorities, and those in the trust store of Hadoop's clients.
func siteTLS(conf *hadoop.Configuration) *tls.Config {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	certificates, err := readTrustStore(cmp.Or(conf.Get("hadoop.ssl.client.conf"), "ssl-client.xml"))
	if err != nil {
		slog.Debug("cannot read Hadoop's trust store; the machine's own authorities may do", "error", err)
	}
	for _, certificate := range certificates {
		roots.AddCert(certificate)
	}
	return &tls.Config{RootCAs: roots}
}

// readTrustStore goes by the content, since Java reads either format whatever the configuration calls it.
func readTrustStore(confFile string) ([]*x509.Certificate, error) {
	conf, err := hadoop.LoadFiles(nil, confFile)
	if err != nil {
		return nil, err
	}
	content, err := os.ReadFile(conf.Get("ssl.client.truststore.location"))
	if err != nil {
		return nil, err
	}
	password := conf.Get("ssl.client.truststore.password")
	certificates := readJKS(content, password)
	if len(certificates) > 0 {
		return certificates, nil
	}
	return pkcs12.DecodeTrustStore(content, password)
}

func readJKS(content []byte, password string) (certificates []*x509.Certificate) {
	store := keystore.New()
	// The password only serves a checksum at the end, and many sites do not give it out. Java does without it too.
	_ = store.Load(bytes.NewReader(content), []byte(password))
	for _, alias := range store.Aliases() {
		entry, err := store.GetTrustedCertificateEntry(alias)
		if err != nil {
			continue
		}
		certificate, err := x509.ParseCertificate(entry.Certificate.Content)
		if err == nil {
			certificates = append(certificates, certificate)
		}
	}
	return certificates
}
