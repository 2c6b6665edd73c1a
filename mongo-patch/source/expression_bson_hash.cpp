/**
 * $bsonHash and $bsonHashTerm, for a server that is built from source (4.2 to 8.3).
 *
 * This file only moves values between the server and libbsonhash, which owns the argument rules,
 * the error texts and the hashes. `bsonhash patch` installs it, and writes the tree's series to
 * server_series.h as a number: 402 for 4.2, 800 for 8.0.
 */

// Bazel trees scan these lines with no regard for #if, so each header must exist in every series.
#include "mongo/platform/basic.h"

#include <cstdint>
#include <type_traits>
#include <utility>

#include "mongo/base/init.h"
#include "mongo/db/commands.h"
#include "mongo/db/modules/bsonhash/bsonhash.h"
#include "mongo/db/modules/bsonhash/server_series.h"
#include "mongo/db/operation_context.h"
#include "mongo/db/pipeline/expression.h"
#include "mongo/db/pipeline/expression_context.h"

namespace mongo {

struct SerializationOptions;

namespace {

using boost::intrusive_ptr;

// A reference to an intrusive_ptr up to 4.4, and a plain pointer from 5.0.
using ContextArg = decltype(std::declval<Expression>().getExpressionContext());

// The parameter of serialize() changed in patch releases, so the series does not tell its type.
template <typename Arg, typename = void>
constexpr bool kSerializeTakes = false;
template <typename Arg>
constexpr bool kSerializeTakes<
    Arg,
    std::void_t<decltype(static_cast<Value (Expression::*)(Arg) const>(&Expression::serialize))>> =
    true;
using SerializeArg = std::conditional_t<
    kSerializeTakes<const SerializationOptions&>,
    const SerializationOptions&,
    std::conditional_t<kSerializeTakes<SerializationOptions>, SerializationOptions, bool>>;

// The enumerators of BSONType were renamed; their numbers are fixed by the format.
constexpr uint8_t kObjectType = 3;

void uassertAccepted(bsonhash_status status, const bsonhash_failure& failure) {
    if (MONGO_unlikely(status != BSONHASH_OK)) {
        uasserted(ErrorCodes::Error(failure.code), failure.message);
    }
}

/**
 * Whether the expression being parsed belongs to something that the server will store and
 * replicate. A member that lacks the operator could not load such a definition, and may abort.
 */
bool isParsingStoredDefinition(ContextArg expCtx) {
#if BSONHASH_SERVER_SERIES >= 801
    OperationContext* const opCtx = expCtx->getOperationContext();
    const bool marked =
        expCtx->getIsParsingCollectionValidator() || expCtx->getIsParsingViewDefinition();
#elif BSONHASH_SERVER_SERIES >= 404
    OperationContext* const opCtx = expCtx->opCtx;
    const bool marked = expCtx->isParsingCollectionValidator || expCtx->isParsingViewDefinition;
#else
    // 4.2 has no flags, but it detaches a validator's context, which outlives the operation.
    OperationContext* const opCtx = expCtx->opCtx;
    const bool marked = !opCtx;
#endif
    if (marked || !opCtx) {
        return marked;
    }

#if BSONHASH_SERVER_SERIES >= 701
    // Query settings keep the query that they were set for, and no flag marks its parse.
    const auto& invocation = CommandInvocation::get(opCtx);
    return invocation && invocation->definition()->getName() == "setQuerySettings";
#else
    // These series lose the view flag in sub-pipelines. But they check a new view or collection in
    // the middle of the write that stores it, while a query is parsed before any write begins,
    // except in a transaction, which cannot define a view.
    return opCtx->lockState()->inAWriteUnitOfWork() && !opCtx->inMultiDocumentTransaction();
#endif
}

/**
 * The server's visitors know a closed list of expressions, so they are shown one of those in our
 * place: it has one child, no visitor treats it specially, and constructing it keeps the query out
 * of the slot-based engine. Deriving from it would let the optimizer mistake us for it.
 */
intrusive_ptr<Expression> makeStandIn(ContextArg expCtx, intrusive_ptr<Expression> input) {
#if BSONHASH_SERVER_SERIES >= 500
    return make_intrusive<ExpressionToHashedIndexKey>(expCtx, std::move(input));
#else
    return ExpressionCoerceToBool::create(expCtx, std::move(input));
#endif
}

class ExpressionBsonHash final : public Expression {
public:
    ExpressionBsonHash(ContextArg expCtx,
                       uint32_t op,
                       bsonhash_options options,
                       const intrusive_ptr<Expression>& input)
        : Expression(expCtx, {input}),
          _op(op),
          _options(options),
          _standIn(makeStandIn(expCtx, input)) {}

    static intrusive_ptr<Expression> parse(uint32_t op,
                                           ContextArg expCtx,
                                           BSONElement expr,
                                           const VariablesParseState& vps) {
        bsonhash_failure failure;
        if (isParsingStoredDefinition(expCtx)) {
            uassertAccepted(bsonhash_operator_refuse_stored(op, &failure), failure);
        }

        bsonhash_options options;
        uassertAccepted(bsonhash_operator_parse(op,
                                                static_cast<uint8_t>(expr.type()),
                                                reinterpret_cast<const uint8_t*>(expr.value()),
                                                expr.valuesize(),
                                                &options,
                                                &failure),
                        failure);
        return make_intrusive<ExpressionBsonHash>(
            expCtx, op, options, parseOperand(expCtx, expr.Obj()["input"], vps));
    }

    Value evaluate(const Document& root, Variables* variables) const final {
        return _hash(_input()->evaluate(root, variables));
    }

    intrusive_ptr<Expression> optimize() final {
        _children[0] = _input()->optimize();
        _standIn->getChildren()[0] = _input();
        if (auto constant = dynamic_cast<ExpressionConstant*>(_input().get())) {
            return ExpressionConstant::create(getExpressionContext(), _hash(constant->getValue()));
        }
        return this;
    }

    /**
     * The options are never redacted: they hold no user data, and a query shape must parse again.
     */
    Value serialize(SerializeArg options) const final {
        const StringData algorithm = bsonhash_algorithm_name(_options.algorithm);
        const StringData fieldOrder = bsonhash_field_order_name(_options.field_order);
        return Value(Document{{bsonhash_operator_name(_op),
                               Document{{"input", _input()->serialize(options)},
                                        {"algorithm", algorithm},
                                        {"fieldOrder", fieldOrder}}}});
    }

#if BSONHASH_SERVER_SERIES >= 600
    void acceptVisitor(ExpressionMutableVisitor* visitor) final {
        _standIn->acceptVisitor(visitor);
    }

    void acceptVisitor(ExpressionConstVisitor* visitor) const final {
        std::as_const(*_standIn).acceptVisitor(visitor);
    }
#else
    void acceptVisitor(ExpressionVisitor* visitor) final {
        _standIn->acceptVisitor(visitor);
    }
#endif

#if BSONHASH_SERVER_SERIES >= 803
    intrusive_ptr<Expression> clone() const final {
        return make_intrusive<ExpressionBsonHash>(
            getExpressionContext(), _op, _options, cloneChild(0));
    }
#endif

private:
#if BSONHASH_SERVER_SERIES < 700
    void _doAddDependencies(DepsTracker* deps) const final {
        _input()->addDependencies(deps);
    }
#endif

    const intrusive_ptr<Expression>& _input() const {
        return _children[0];
    }

    Value _hash(const Value& input) const {
        const auto type = static_cast<uint8_t>(input.getType());
        if (type != kObjectType) {
            return _callLibrary(type, nullptr, 0);
        }

        const Document document = input.getDocument();
#if BSONHASH_SERVER_SERIES >= 404
        if (auto stored = document.toBsonIfTriviallyConvertible()) {
            return _callLibrary(type, stored->objdata(), stored->objsize());
        }
#endif
        // A BSONObj would refuse a document that has grown past 16 MB; the bare buffer does not.
        BSONObjBuilder builder;
        document.toBson(&builder);
        builder.doneFast();
        return _callLibrary(type, builder.bb().buf(), builder.len());
    }

    Value _callLibrary(uint8_t type, const char* bson, size_t size) const {
        const auto bytes = reinterpret_cast<const uint8_t*>(bson);
        bsonhash_output output;
        bsonhash_failure failure;
        uassertAccepted(
            bsonhash_operator_evaluate(_op, _options, type, bytes, size, &output, &failure),
            failure);
        return Value(BSONObj(reinterpret_cast<const char*>(output.bson)).firstElement());
    }

    const uint32_t _op;
    const bsonhash_options _options;
    const intrusive_ptr<Expression> _standIn;
};

MONGO_INITIALIZER(addToExpressionParserMap_bsonHash)(InitializerContext*) {
    for (uint32_t op = 0; const char* name = bsonhash_operator_name(op); ++op) {
        const auto parser = [op](ContextArg expCtx, BSONElement expr, const auto& vps) {
            return ExpressionBsonHash::parse(op, expCtx, expr, vps);
        };
        // The last argument is a version or feature gate, of a type that varies. We need none.
#if BSONHASH_SERVER_SERIES >= 500
        Expression::registerExpression(
            name, parser, AllowedWithApiStrict::kNeverInVersion1, AllowedWithClientType::kAny, {});
#else
        Expression::registerExpression(name, parser, {});
#endif
    }
#if BSONHASH_SERVER_SERIES < 500
    return Status::OK();
#endif
}

}  // namespace
}  // namespace mongo
