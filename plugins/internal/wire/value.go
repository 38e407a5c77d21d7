package wire

import (
	"fmt"
	"log/slog"

	pb "github.com/lastcall-dev/lastcall/proto/lastcall/plugin/v1"
)

// EncodeValue keeps numbers and booleans, and makes text of anything else.
func EncodeValue(value any) *pb.Value {
	switch v := value.(type) {
	case int64:
		return &pb.Value{Kind: &pb.Value_Integer{Integer: v}}
	case float64:
		return &pb.Value{Kind: &pb.Value_Number{Number: v}}
	case bool:
		return &pb.Value{Kind: &pb.Value_Boolean{Boolean: v}}
	}
	return &pb.Value{Kind: &pb.Value_Text{Text: Line(fmt.Sprint(value))}}
}

// DecodeValue is an integer, a number, a boolean or a string.
func DecodeValue(value *pb.Value) slog.Value {
	switch v := value.GetKind().(type) {
	case *pb.Value_Integer:
		return slog.Int64Value(v.Integer)
	case *pb.Value_Number:
		return slog.Float64Value(v.Number)
	case *pb.Value_Boolean:
		return slog.BoolValue(v.Boolean)
	}
	return slog.StringValue(Line(value.GetText()))
}

// EncodeLevel rounds down to one of the four named levels.
func EncodeLevel(level slog.Level) pb.Level {
	switch {
	case level >= slog.LevelError:
		return pb.Level_LEVEL_ERROR
	case level >= slog.LevelWarn:
		return pb.Level_LEVEL_WARN
	case level >= slog.LevelInfo:
		return pb.Level_LEVEL_INFO
	}
	return pb.Level_LEVEL_DEBUG
}

// DecodeLevel is info for a level that it does not know.
func DecodeLevel(level pb.Level) slog.Level {
	switch level {
	case pb.Level_LEVEL_ERROR:
		return slog.LevelError
	case pb.Level_LEVEL_WARN:
		return slog.LevelWarn
	case pb.Level_LEVEL_DEBUG:
		return slog.LevelDebug
	}
	return slog.LevelInfo
}
