package main

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
)

// Of the addresses, `silent` evenly spread ones accept a connection and say nothing.
func serve(store string, silent int, addresses []string) {
	clients := pool(store + "/nodes/n0/pki/ca.crt")
	for i, address := range addresses {
		listener := must(net.Listen("tcp", address))
		if i*silent%len(addresses) < silent {
			go stall(listener)
			continue
		}
		files := fmt.Sprintf("%s/nodes/n%d/pki/kubelet", store, i)
		server := http.Server{Handler: http.NotFoundHandler(), ErrorLog: log.New(io.Discard, "", 0)}
		go server.Serve(tls.NewListener(listener, &tls.Config{
			Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(files+".crt", files+".key"))},
			ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: clients,
			CurvePreferences: curves,
		}))
	}
	fmt.Println("listening")
	select {}
}

func stall(listener net.Listener) {
	for {
		connection := must(listener.Accept())
		go func() {
			defer connection.Close()
			io.Copy(io.Discard, connection)
		}()
	}
}

func dial(ca, cert, key string, addresses []string) {
	config := &tls.Config{
		RootCAs: pool(ca), Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(cert, key))},
		CurvePreferences: curves,
	}
	each(len(addresses), 256, func(i int) {
		connection := must(tls.Dial("tcp", addresses[i], config))
		defer connection.Close()
		must(fmt.Fprintf(connection, "GET /version HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n", addresses[i]))
		must(io.ReadAll(must(http.ReadResponse(bufio.NewReader(connection), nil)).Body))
	})
	fmt.Println(len(addresses), "accepted")
}

// Go would otherwise add a post-quantum key exchange, which costs more and which certspan lacks.
var curves = []tls.CurveID{tls.X25519}
