/* C++ objects as canonical values, and back. Part of <plankey/plankey.hpp>. */
#ifndef PLANKEY_VALUE_HPP
#define PLANKEY_VALUE_HPP

#include <plankey/key.h>
#include <plankey/reader.h>

#include <cstddef>
#include <cstring>
#include <iterator>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace plankey {

/* What every failure is thrown as. what() is "place: cause". */
class Error : public std::runtime_error {
  public:
    Error(plankey_status status, const std::string &message)
        : std::runtime_error(message), status_(status) {
    }
    plankey_status status() const noexcept {
        return status_;
    }

  private:
    plankey_status status_;
};

/* Throws an Error, with this thread's message, unless `status` from a C call is PLANKEY_OK. */
inline void check(plankey_status status) {
    if (status != PLANKEY_OK) {
        throw Error(status, plankey_error_message());
    }
}

/* A string argument of a C call. Throws for a string that holds NUL, which the call would cut
 * short. */
class Text {
  public:
    Text(const char *text) : Text(text ? std::string_view(text) : refuse("the string is NULL")) {
    }
    Text(const std::string &text) : Text(std::string_view(text)) {
    }
    Text(std::string_view text)
        : text_(text.find('\0') == text.npos ? text : refuse("a name cannot hold NUL")) {
    }
    operator const char *() const noexcept {
        return text_.c_str();
    }

  private:
    static std::string_view refuse(const char *cause) {
        throw Error(PLANKEY_INVALID, cause);
    }
    std::string text_;
};

class Writer;
class Value;

namespace detail {

/* Owns a C object. It can be moved but not copied, and get() lends it to any C call. */
template <class T, void (*Free)(T *)> class Handle {
  public:
    T *get() const noexcept {
        return owned_.get();
    }

  protected:
    Handle() = default;
    explicit Handle(T *object, bool owns = true) : owned_(object, Deleter{owns}) {
    }

    /* Calls `make(arguments..., &object)`, throws if that fails, and returns the object. */
    template <class Make, class... Arguments>
    static T *create(Make make, Arguments &&...arguments) {
        T *object = nullptr;
        check(make(arguments..., &object));
        return object;
    }

  private:
    struct Deleter {
        bool owns;
        void operator()(T *object) const noexcept {
            if (owns) {
                Free(object);
            }
        }
    };
    std::unique_ptr<T, Deleter> owned_;
};

inline std::string_view view(const void *data, size_t size) {
    return {static_cast<const char *>(data), size};
}

/* Whether `Trait<T>` is a type. */
template <template <class> class Trait, class T, class = void> inline constexpr bool has = false;
template <template <class> class Trait, class T>
inline constexpr bool has<Trait, T, std::void_t<Trait<T>>> = true;

template <class T>
using WriteHook = decltype(to_plankey(std::declval<Writer &>(), std::declval<const T &>()));
template <class T>
using ReadHook = decltype(from_plankey(std::declval<const Value &>(), std::declval<T &>()));
template <class T> using Item = std::decay_t<decltype(*std::begin(std::declval<const T &>()))>;
template <class T> using Mapped = typename T::mapped_type;
template <class T> using Tuple = decltype(std::tuple_size<T>::value);
template <class T>
using Optional = std::enable_if_t<std::is_same_v<T, std::optional<typename T::value_type>>>;

/* Recognises sets: only a container that drops repeats returns a pair from insert(). */
template <class T>
using Distinct = decltype(std::declval<T &>().insert(std::declval<typename T::key_type>()).second);

/* Not char or wchar_t, whose signs depend on the CPU, and nothing that 64 bits would cut short. */
template <class T>
inline constexpr bool is_number =
    std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t) && !std::is_same_v<T, char> &&
    !std::is_same_v<T, wchar_t> && !std::is_same_v<T, long double>;

} // namespace detail

/* A value that has been read, or one inside it. It keeps its bytes alive, and is cheap to copy. */
class Value {
  public:
    /* Copies one msgpack value. Each later read checks what it touches. */
    explicit Value(std::string_view msgpack)
        : owner_(std::make_shared<const std::string>(msgpack)), bytes_(*owner_) {
    }

    /* Its msgpack, borrowed from this object. */
    std::string_view bytes() const noexcept {
        return bytes_;
    }
    plankey_type type() const noexcept {
        plankey_reader reader = open();
        return plankey_reader_type(&reader);
    }

    /* The field of a map, found by reading from its start. For all the fields of a large map, or
     * for optional ones, use as<std::map<std::string, Value>>(). */
    Value operator[](const Text &name) const {
        plankey_reader reader = open();
        plankey_read_field(&reader, name);
        Value field = next_value(reader);
        field.place_ += place_.empty() ? "" : ".";
        field.place_ += name;
        return field;
    }

    /* As any type that Writer takes, or as a Value. Strings are read as std::string. Throws if the
     * value has another shape, or a number is out of the type's range. A type of your own needs a
     * default constructor and `void from_plankey(const plankey::Value &, T &)` in its namespace. */
    template <class T> T as() const {
        plankey_reader reader = open();
        T object = read<T>(reader);
        require(reader);
        return object;
    }

  private:
    plankey_reader open() const noexcept {
        plankey_reader reader;
        plankey_reader_init(&reader, bytes_.data(), bytes_.size());
        return reader;
    }
    [[noreturn]] void fail(const std::string &cause) const {
        throw Error(PLANKEY_INVALID, place_.empty() ? cause : place_ + ": " + cause);
    }
    void require(const plankey_reader &reader) const {
        if (plankey_reader_status(&reader) != PLANKEY_OK) {
            fail(plankey_error_message());
        }
    }

    /* The reader's next value, sharing this one's bytes. */
    Value next_value(plankey_reader &reader) const {
        size_t size = 0;
        const uint8_t *data = plankey_read_msgpack(&reader, &size);
        require(reader);
        Value inner = *this;
        inner.bytes_ = detail::view(data, size);
        return inner;
    }

    template <class T, class Wide> T narrow(Wide number) const {
        if (static_cast<Wide>(static_cast<T>(number)) != number) {
            fail(std::to_string(number) + " is out of the range of the C++ type");
        }
        return static_cast<T>(number);
    }

    template <class T, size_t... Index>
    T read_tuple(plankey_reader &reader, std::index_sequence<Index...> /*places*/) const {
        size_t count = plankey_read_array(&reader);
        require(reader);
        if (count != sizeof...(Index)) {
            fail("expected " + std::to_string(sizeof...(Index)) + " items, not " +
                 std::to_string(count));
        }
        return T{read<std::tuple_element_t<Index, T>>(reader)...}; /* braces keep the order */
    }

    template <class T> T read_container(plankey_reader &reader) const {
        constexpr bool is_map = detail::has<detail::Mapped, T>;
        T items;
        for (size_t left = (is_map ? plankey_read_map : plankey_read_array)(&reader); left;
             left--) {
            if constexpr (is_map) {
                auto key = read<typename T::key_type>(reader);
                items.emplace(std::move(key), read<typename T::mapped_type>(reader));
            } else {
                items.insert(items.end(), read<typename T::value_type>(reader));
            }
            require(reader);
        }
        return items;
    }

    template <class T> T read(plankey_reader &reader) const {
        using namespace detail;
        size_t size = 0;
        if constexpr (std::is_same_v<T, Value>) {
            return next_value(reader);
        } else if constexpr (has<ReadHook, T>) {
            T object{};
            from_plankey(next_value(reader), object);
            return object;
        } else if constexpr (std::is_same_v<T, bool>) {
            return plankey_read_bool(&reader);
        } else if constexpr (std::is_enum_v<T>) {
            return static_cast<T>(read<std::underlying_type_t<T>>(reader));
        } else if constexpr (is_number<T> && std::is_floating_point_v<T>) {
            return static_cast<T>(plankey_read_float(&reader));
        } else if constexpr (is_number<T> && std::is_signed_v<T>) {
            return narrow<T>(plankey_read_int(&reader));
        } else if constexpr (is_number<T>) {
            return narrow<T>(plankey_read_uint(&reader));
        } else if constexpr (std::is_same_v<T, std::string>) {
            const char *text = plankey_read_string(&reader, &size);
            return T(text, size);
        } else if constexpr (std::is_same_v<T, std::vector<std::byte>>) {
            auto data = reinterpret_cast<const std::byte *>(plankey_read_bytes(&reader, &size));
            return T(data, data + size);
        } else if constexpr (has<Optional, T>) {
            if (plankey_reader_type(&reader) != PLANKEY_TYPE_NIL) {
                return read<typename T::value_type>(reader);
            }
            plankey_read_msgpack(&reader, nullptr);
            return std::nullopt;
        } else if constexpr (has<Tuple, T>) {
            return read_tuple<T>(reader, std::make_index_sequence<std::tuple_size_v<T>>());
        } else {
            static_assert(has<Item, T>, "plankey cannot read this type: define from_plankey");
            return read_container<T>(reader);
        }
    }

    std::shared_ptr<const std::string> owner_;
    std::string_view bytes_;
    std::string place_;
};

/* Holds one value. Errors stick, as in C, and are thrown by the call that uses the value.
 *
 *   bool, integers, enums, float, double      themselves
 *   strings; std::vector<std::byte>           a string; bytes
 *   nullptr, std::optional                    null, or what it holds
 *   std::map, std::set and their like         a map and a set, whose order does not count
 *   other containers, arrays, pairs, tuples   an array
 *   a Writer or a Value                       what it holds
 *
 * A type of your own needs `void to_plankey(plankey::Writer &, const T &)` in its namespace, which
 * writes exactly one value: all of the object that can change a plan. */
class Writer : public detail::Handle<plankey_writer, plankey_writer_free> {
  public:
    Writer() : Handle(create(plankey_writer_new)) {
    }

    /* Holds `object`. */
    template <class T> explicit Writer(const T &object) : Writer() {
        write(object);
    }

    /* Writes `object` as one value. */
    template <class T> void write(const T &object) {
        using namespace detail;
        if constexpr (std::is_same_v<T, Writer> || std::is_same_v<T, Value>) {
            std::string_view encoded = object.bytes();
            plankey_write_msgpack(get(), encoded.data(), encoded.size());
        } else if constexpr (has<WriteHook, T>) {
            to_plankey(*this, object);
        } else if constexpr (std::is_null_pointer_v<T> || std::is_same_v<T, std::nullopt_t>) {
            plankey_write_nil(get());
        } else if constexpr (std::is_same_v<T, bool>) {
            plankey_write_bool(get(), object);
        } else if constexpr (std::is_enum_v<T>) {
            write(static_cast<std::underlying_type_t<T>>(object));
        } else if constexpr (is_number<T> && std::is_floating_point_v<T>) {
            plankey_write_float(get(), object);
        } else if constexpr (is_number<T> && std::is_signed_v<T>) {
            plankey_write_int(get(), object);
        } else if constexpr (is_number<T>) {
            plankey_write_uint(get(), object);
        } else if constexpr (std::is_same_v<std::decay_t<const T>, const char *> ||
                             std::is_same_v<T, char *>) {
            plankey_write_string(get(), object);
        } else if constexpr (std::is_convertible_v<const T &, std::string_view>) {
            std::string_view text = object;
            plankey_write_string_n(get(), text.empty() ? "" : text.data(), text.size());
        } else if constexpr (std::is_same_v<T, std::vector<std::byte>>) {
            plankey_write_bytes(get(), object.data(), object.size());
        } else if constexpr (has<Optional, T>) {
            object ? write(*object) : write(nullptr);
        } else if constexpr (has<Item, T>) {
            write_container(object);
        } else {
            static_assert(has<Tuple, T>, "plankey cannot write this type: define to_plankey");
            plankey_write_array(get());
            std::apply([&](const auto &...items) { (write(items), ...); }, object);
            plankey_write_end(get());
        }
    }

    /* Writes a map from name, value, name, value... */
    template <class... T> void fields(const T &...names_and_values) {
        static_assert(sizeof...(T) % 2 == 0, "each name needs a value");
        plankey_write_map(get());
        (write(names_and_values), ...);
        plankey_write_end(get());
    }

    /* The canonical bytes, borrowed from the writer. */
    std::string_view bytes() const {
        const uint8_t *data = nullptr;
        size_t size = 0;
        check(plankey_writer_bytes(get(), &data, &size));
        return detail::view(data, size);
    }

  private:
    template <class T> void write_container(const T &items) {
        using namespace detail;
        static_assert(!std::is_same_v<Item<T>, T>, "write a path as a string, or its contents");
        if constexpr (has<Mapped, T>) {
            plankey_write_map(get());
            for (const auto &[key, value] : items) {
                write(key);
                write(value);
            }
        } else {
            (has<Distinct, T> ? plankey_write_set : plankey_write_array)(get());
            using Plain = typename std::iterator_traits<decltype(std::begin(items))>::value_type;
            for (const auto &item : items) {
                write<Plain>(item); /* the items of a std::vector<bool> are proxies for bool */
            }
        }
        plankey_write_end(get());
    }
};

/* Returns a writer that holds the map of name, value, name, value... */
template <class... T> Writer fields(const T &...names_and_values) {
    Writer writer;
    writer.fields(names_and_values...);
    return writer;
}

/* An argument that is a Writer, or anything that a Writer takes. Left out, it is an empty map. */
class Any {
  public:
    Any() = default;
    Any(const Writer &writer) : writer_(writer.get()) {
    }
    template <class T> Any(const T &object) : own_(std::in_place, object), writer_(own_->get()) {
    }
    operator const plankey_writer *() const noexcept {
        return writer_;
    }

  private:
    std::optional<Writer> own_;
    const plankey_writer *writer_ = nullptr;
};

/* A SHA-256 digest. hex() gives its 64 lower-case digits. */
struct Key : plankey_key {
    std::string hex() const {
        char text[PLANKEY_HEX_SIZE];
        plankey_key_to_hex(this, text);
        return text;
    }
    friend bool operator==(const Key &a, const Key &b) noexcept {
        return std::memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
    }
    friend bool operator!=(const Key &a, const Key &b) noexcept {
        return !(a == b);
    }
};

/* Returns the key of anything that a Writer takes. */
template <class T> Key key(const T &object) {
    Key out{};
    check(plankey_key_of_value(Any(object), &out));
    return out;
}

} // namespace plankey

#endif
