import java.io.*;
import java.nio.charset.StandardCharsets;
import org.apache.lucene.analysis.*;
import org.apache.lucene.analysis.en.EnglishAnalyzer;
import org.apache.lucene.analysis.standard.StandardTokenizer;
import org.apache.lucene.analysis.tokenattributes.CharTermAttribute;

/** For each line of input, prints Lucene's tokens between tabs: bare "words", or stemmed "terms". */
public class LuceneTokens {
  public static void main(String[] arguments) throws IOException {
    Analyzer analyzer = arguments[0].equals("terms") ? new EnglishAnalyzer() : new Analyzer() {
      protected TokenStreamComponents createComponents(String field) {
        return new TokenStreamComponents(new StandardTokenizer());
      }
    };
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try (var output = new PrintWriter(new BufferedOutputStream(System.out), false, StandardCharsets.UTF_8)) {
      for (String line; (line = input.readLine()) != null; output.print('\n')) {
        try (TokenStream tokens = analyzer.tokenStream("", line)) {
          CharTermAttribute term = tokens.addAttribute(CharTermAttribute.class);
          for (tokens.reset(); tokens.incrementToken(); ) output.print(term + "\t");
          tokens.end();
        }
      }
    }
  }
}
