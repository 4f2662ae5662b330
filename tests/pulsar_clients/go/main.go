// Pulsar's Go client, steered as agents.py describes.
package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"google.golang.org/protobuf/types/known/durationpb"
)

type request struct {
	Verb, URL, Token, Topic, Pattern, Name, Type, Start, ID, Compression string
	Of, Batch                                                            *int
	Message, Queue                                                       int
	Time                                                                 int64
	Transactions, Chunking, Exclusive, Earliest, Inclusive, Retry        bool
	Messages                                                             []outgoing
	Schema                                                               schema

	CAFile          string `json:"ca_file"`
	DeadLetters     string `json:"dead_letters"`
	RedeliveriesMax uint32 `json:"redeliveries_max"`
	BatchIndexAcks  bool   `json:"batch_index_acks"`
	PatienceMs      int    `json:"patience_ms"`
	NackMs          int    `json:"nack_ms"`
	WaitMs          int    `json:"wait_ms"`
	DelayMs         int    `json:"delay_ms"`
}

type outgoing struct {
	Value       any
	Key         string
	Properties  map[string]string
	Sequence    *int64
	OrderingKey string `json:"ordering_key"`
	EventTime   int64  `json:"event_time"`
	DelayMs     int    `json:"delay_ms"`
}

type schema struct {
	Type       string
	Definition json.RawMessage
}

type object = map[string]any

var (
	held    []any
	schemas = map[any]string{}

	codecs = map[string]pulsar.CompressionType{
		"lz4": pulsar.LZ4, "zlib": pulsar.ZLib, "zstd": pulsar.ZSTD, "snappy": pulsar.SNAPPY,
	}
	types = map[string]pulsar.SubscriptionType{
		"Exclusive": pulsar.Exclusive, "Failover": pulsar.Failover,
		"Shared": pulsar.Shared, "Key_Shared": pulsar.KeyShared,
	}
)

func main() {
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for requests.More() {
		var given request
		check(requests.Decode(&given))
		check(replies.Encode(answer(given)))
	}
}

func answer(given request) (reply object) {
	defer func() {
		if failure := recover(); failure != nil {
			reply = object{"error": fmt.Sprint(failure)}
		}
	}()
	return object{"result": run(given)}
}

func run(given request) any {
	if given.Of == nil {
		return hold(connect(given), given)
	}
	target := held[*given.Of]
	if given.Verb == "close" {
		target.(interface{ Close() }).Close()
		return nil
	}
	switch target := target.(type) {
	case pulsar.Client:
		return ofClient(target, given)
	case pulsar.Producer:
		if given.Verb == "send" {
			return send(target, given.Messages)
		}
		return target.LastSequenceID()
	case pulsar.Consumer:
		return ofConsumer(target, given)
	case pulsar.Reader:
		return ofReader(target, given)
	default:
		return target.(pulsar.TableView).Entries()
	}
}

func connect(given request) pulsar.Client {
	options := pulsar.ClientOptions{
		URL:                   given.URL,
		TLSTrustCertsFilePath: given.CAFile,
		TLSValidateHostname:   given.CAFile != "",
		EnableTransaction:     given.Transactions,
		OperationTimeout:      ms(given.PatienceMs),
	}
	if given.Token != "" {
		options.Authentication = pulsar.NewAuthenticationToken(given.Token)
	}
	return must(pulsar.NewClient(options))
}

func ofClient(client pulsar.Client, given request) any {
	switch given.Verb {
	case "partitions":
		return must(client.TopicPartitions(given.Topic))
	case "producer":
		return hold(must(client.CreateProducer(producerOptions(given))), given)
	case "subscribe":
		return hold(must(client.Subscribe(consumerOptions(given))), given)
	case "reader":
		return hold(must(client.CreateReader(pulsar.ReaderOptions{
			Topic:                   given.Topic,
			StartMessageID:          parseID(given.Start),
			StartMessageIDInclusive: given.Inclusive,
			Schema:                  given.Schema.build(),
		})), given)
	case "table":
		return hold(must(client.CreateTableView(pulsar.TableViewOptions{
			Topic:           given.Topic,
			Schema:          pulsar.NewStringSchema(nil),
			SchemaValueType: reflect.TypeFor[*string](),
		})), given)
	}
	panic(given.Verb)
}

func producerOptions(given request) pulsar.ProducerOptions {
	options := pulsar.ProducerOptions{
		Topic:           given.Topic,
		Name:            given.Name,
		CompressionType: codecs[given.Compression],
		EnableChunking:  given.Chunking,
		DisableBatching: given.Chunking,
		Schema:          given.Schema.build(),
	}
	if given.Batch != nil {
		options.DisableBatching = *given.Batch == 0
		options.BatchingMaxMessages = uint(*given.Batch)
		options.BatchingMaxPublishDelay = 10 * time.Second
	}
	if given.Exclusive {
		options.ProducerAccessMode = pulsar.ProducerAccessModeExclusive
	}
	return options
}

func consumerOptions(given request) pulsar.ConsumerOptions {
	options := pulsar.ConsumerOptions{
		Topic:                          given.Topic,
		TopicsPattern:                  given.Pattern,
		SubscriptionName:               given.Name,
		Type:                           types[given.Type],
		ReceiverQueueSize:              given.Queue,
		NackRedeliveryDelay:            ms(given.NackMs),
		RetryEnable:                    given.Retry,
		EnableBatchIndexAcknowledgment: given.BatchIndexAcks,
		Schema:                         given.Schema.build(),
	}
	if given.Pattern != "" {
		options.AutoDiscoveryPeriod = time.Second
	}
	if given.Earliest {
		options.SubscriptionInitialPosition = pulsar.SubscriptionPositionEarliest
	}
	if given.DeadLetters != "" {
		options.DLQ = &pulsar.DLQPolicy{
			MaxDeliveries:   given.RedeliveriesMax,
			DeadLetterTopic: given.DeadLetters,
		}
		// It counts the first delivery too, except with a retry topic.
		if !given.Retry {
			options.DLQ.MaxDeliveries++
		}
	}
	return options
}

func (wanted schema) build() pulsar.Schema {
	switch wanted.Type {
	case "string":
		return pulsar.NewStringSchema(nil)
	case "avro":
		return must(pulsar.NewAvroSchemaWithValidation(string(wanted.Definition), nil))
	case "json":
		return must(pulsar.NewJSONSchemaWithValidation(string(wanted.Definition), nil))
	case "protobuf":
		return pulsar.NewProtoNativeSchemaWithMessage(&durationpb.Duration{}, nil)
	}
	return nil
}

func send(producer pulsar.Producer, messages []outgoing) any {
	ids, failures := make([]any, len(messages)), make([]error, len(messages))
	var waiting sync.WaitGroup
	for at, each := range messages {
		waiting.Add(1)
		done := func(id pulsar.MessageID, _ *pulsar.ProducerMessage, failure error) {
			if failures[at] = failure; failure == nil {
				ids[at] = describeID(id)
			}
			waiting.Done()
		}
		producer.SendAsync(context.Background(), each.build(schemas[producer]), done)
	}
	check(producer.Flush())
	waiting.Wait()
	check(errors.Join(failures...))
	return ids
}

func (given outgoing) build(schemaType string) *pulsar.ProducerMessage {
	message := &pulsar.ProducerMessage{
		Key:          given.Key,
		OrderingKey:  given.OrderingKey,
		Properties:   given.Properties,
		SequenceID:   given.Sequence,
		DeliverAfter: ms(given.DelayMs),
	}
	if given.EventTime != 0 {
		message.EventTime = time.UnixMilli(given.EventTime)
	}
	switch value := given.Value.(type) {
	case string:
		if schemaType == "" {
			message.Payload = []byte(value)
		} else {
			message.Value = value
		}
	case object:
		fields := map[string]any{}
		for name, number := range value {
			fields[name] = int(number.(float64))
		}
		message.Value = fields
		if schemaType == "protobuf" {
			seconds, nanos := fields["seconds"].(int), fields["nanos"].(int)
			message.Value = &durationpb.Duration{Seconds: int64(seconds), Nanos: int32(nanos)}
		}
	}
	return message
}

func ofConsumer(consumer pulsar.Consumer, given request) any {
	message, _ := held[given.Message].(pulsar.Message)
	switch given.Verb {
	case "receive":
		return receive(consumer.Receive, given.WaitMs, schemas[consumer])
	case "last_id":
		return describeID(must(consumer.GetLastMessageIDs())[0])
	case "ack":
		check(consumer.Ack(message))
	case "ack_through":
		check(consumer.AckCumulative(message))
	case "nack":
		consumer.Nack(message)
	case "retry":
		consumer.ReconsumeLater(message, ms(given.DelayMs))
	case "seek":
		check(consumer.Seek(parseID(given.ID)))
	case "seek_time":
		check(consumer.SeekByTime(time.UnixMilli(given.Time)))
	case "unsubscribe":
		check(consumer.Unsubscribe())
	default:
		panic(given.Verb)
	}
	return nil
}

func ofReader(reader pulsar.Reader, given request) any {
	switch given.Verb {
	case "receive":
		return receive(reader.Next, given.WaitMs, schemas[reader])
	case "has_next":
		return reader.HasNext()
	case "seek":
		check(reader.Seek(parseID(given.ID)))
	case "seek_time":
		check(reader.SeekByTime(time.UnixMilli(given.Time)))
	default:
		panic(given.Verb)
	}
	return nil
}

func receive(next func(context.Context) (pulsar.Message, error), waitMs int, schemaType string) any {
	patience, cancel := context.WithTimeout(context.Background(), ms(waitMs))
	defer cancel()
	message, failure := next(patience)
	if errors.Is(failure, context.DeadlineExceeded) {
		return nil
	}
	check(failure)
	return object{
		"handle":       hold(message, request{}),
		"id":           describeID(message.ID()),
		"value":        decode(message, schemaType),
		"key":          message.Key(),
		"ordering_key": message.OrderingKey(),
		"properties":   message.Properties(),
		"event_time":   max(0, message.EventTime().UnixMilli()),
		"publish_time": message.PublishTime().UnixMilli(),
		"redeliveries": message.RedeliveryCount(),
		"topic":        message.Topic(),
		"producer":     message.ProducerName(),
	}
}

func decode(message pulsar.Message, schemaType string) any {
	switch schemaType {
	case "avro", "json":
		fields := object{}
		check(message.GetSchemaValue(&fields))
		return fields
	case "protobuf":
		var span durationpb.Duration
		check(message.GetSchemaValue(&span))
		return object{"seconds": span.Seconds, "nanos": span.Nanos}
	}
	if message.IsNullValue() {
		return nil
	}
	return string(message.Payload())
}

func describeID(id pulsar.MessageID) object {
	return object{
		"ledger":    id.LedgerID(),
		"entry":     id.EntryID(),
		"index":     id.BatchIdx(),
		"partition": id.PartitionIdx(),
		"stored":    id.Serialize(),
	}
}

func parseID(stored string) pulsar.MessageID {
	switch stored {
	case "earliest":
		return pulsar.EarliestMessageID()
	case "latest":
		return pulsar.LatestMessageID()
	}
	return must(pulsar.DeserializeMessageID(must(base64.StdEncoding.DecodeString(stored))))
}

func hold(target any, given request) int {
	if given.Schema.Type != "" {
		schemas[target] = given.Schema.Type
	}
	held = append(held, target)
	return len(held) - 1
}

func ms(count int) time.Duration {
	return time.Duration(count) * time.Millisecond
}

func must[T any](value T, failure error) T {
	check(failure)
	return value
}

func check(failure error) {
	if failure != nil {
		panic(failure)
	}
}
