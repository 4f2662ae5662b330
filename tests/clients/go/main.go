// The Go clients that the tests run.
//
//	clients kafka-go|franz-go|sarama ADDRESS TOPIC
//	clients franz-go-member ADDRESS TOPIC
//	clients apply ADDRESS TOPIC_AS_JSON
package main

import (
	"encoding/json"
	"log"
	"os"
)

func main() {
	commands := map[string]func(address, topic string){
		"kafka-go":        readWithKafkaGo,
		"franz-go":        readWithFranzGo,
		"sarama":          readWithSarama,
		"franz-go-member": joinWithFranzGo,
		"apply":           apply,
	}
	commands[os.Args[1]](os.Args[2], os.Args[3])
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func printJSON(value any) {
	check(json.NewEncoder(os.Stdout).Encode(value))
}
